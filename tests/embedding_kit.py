"""Two models of text: the real all-MiniLM-L6-v2, and a quick one that counts a text's words."""

import zlib
from functools import cache

import numpy as np

MINILM = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 64  # where the WordNet set cuts a text


@cache
def _minilm():
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return tokenizer, onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx"), options)


def _tokens(texts):
    tokenizer, session = _minilm()
    encoded = tokenizer.encode_batch(texts)
    ids, mask = (np.array([getattr(one, part) for one in encoded]) for part in ("ids", "attention_mask"))
    lengths = mask.sum(axis=1)
    longest = min(lengths.max(), MOST_TOKENS)  # the tokenizer pads every text to 128 tokens
    ids[lengths > longest, longest - 1] = tokenizer.token_to_id("[SEP]")
    ids, mask = ids[:, :longest], mask[:, :longest]
    return session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0], mask[..., None]


def minilm(texts):
    """The mean of the tokens, not normalised."""
    tokens, mask = _tokens(texts)
    return (tokens * mask).sum(axis=1) / mask.sum(axis=1)


def minilm_by_first_token(texts):
    """The same weights pooled wrongly, which is as near as a wrong model comes."""
    return _tokens(texts)[0][:, 0]


def words(texts, model=0):
    def vector(word):
        return np.random.default_rng([model, zlib.crc32(word.encode())]).normal(size=16)

    return np.array([sum(map(vector, text.split())) for text in texts], np.float32)


def sentences(count, seed):
    return [" ".join(f"wörd{n}" for n in row) for row in np.random.default_rng(seed).integers(300, size=(count, 5))]
