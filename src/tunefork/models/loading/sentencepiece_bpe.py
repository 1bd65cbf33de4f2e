"""A SentencePiece file that was trained with BPE, for CamemBERT or XLM-R.

`transformers` 5 takes every such file for a unigram model. It then fails, or splits words in another way than the
model was trained on.
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import transformers

FILE = "sentencepiece.bpe.model"  # the name is the same for a unigram model
_BESIDE_IT = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


def load_bpe(folder: Path, from_folder: Callable[[str], Any]) -> Any:
    """The tokenizer, or None where `transformers` needs no help. `from_folder` is how it would be loaded then."""
    if not (folder / FILE).is_file() or (folder / "tokenizer.json").exists():
        return None
    from sentencepiece import sentencepiece_model_pb2 as messages

    proto = messages.ModelProto.FromString((folder / FILE).read_bytes())
    if proto.trainer_spec.model_type != messages.TrainerSpec.BPE:
        return None
    # As a unigram model it gets the right ids and special tokens. Only the way of splitting is then replaced.
    proto.trainer_spec.model_type = messages.TrainerSpec.UNIGRAM
    with tempfile.TemporaryDirectory() as copy:
        for name in _BESIDE_IT:
            if (folder / name).is_file():
                shutil.copy(folder / name, copy)
        Path(copy, FILE).write_bytes(proto.SerializeToString())
        unigram = from_folder(copy)
    if not isinstance(unigram, transformers.CamembertTokenizer | transformers.XLMRobertaTokenizer):
        return None
    backend = unigram.backend_tokenizer
    vocabulary = backend.get_vocab(with_added_tokens=False)
    by_rank = [piece.piece for piece in sorted(proto.pieces, key=lambda piece: -piece.score)]
    splits = ((piece[:cut], piece[cut:]) for piece in by_rank for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in vocabulary and right in vocabulary]
    backend.model = tokenizers.models.BPE(vocabulary, merges, unk_token=unigram.unk_token, fuse_unk=True)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **unigram.special_tokens_map)
