"""What gdncheck starts in the subject's interpreter. Run by its path, it finds the package beside it."""

import sys

from gdncheck.worker import serve

if __name__ == "__main__":
    serve(subject_name=sys.argv[1], address=sys.argv[2])
