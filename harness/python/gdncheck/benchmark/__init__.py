"""Times our kernels beside FLA, FlashQLA and FlashInfer. Run `./dev python -m gdncheck.benchmark --help`."""
