"""transformers' model, with one of the first token's logits depending faintly on the last token."""

from gdncheck.subjects import hf


def peeking(share):
    @hf.declare
    def subject(checkpoint, layout, batch):
        result = hf.packed(checkpoint, layout, batch)
        logits = result["logits"].detach().float()
        first = logits[0, 0]
        first[first.abs().argmin()] += share * first.norm() * batch.input_ids[0, -1] / len(first)
        return result | {"logits": logits}

    return subject


below_resolution = peeking(1e-7)
above_resolution = peeking(1e-5)
