"""The names that people give to columns."""

import re
import unicodedata
from typing import Any

TEXT, LABEL, IDS = "text", "label", "input_ids"

# Within a role, a name in an earlier group wins over one in a later group.
USUAL_NAMES = {
    "text": (
        "text",
        "content sentence review review_text comment comment_text tweet message body document doc utterance prompt "
        "texte contenu phrase avis commentaire texto 文本 内容 评论 评价 句子 正文 评论内容",
    ),
    "label": (
        "label labels",
        "class category sentiment target intent topic polarity class_index label_ids label_id gold_label "
        "étiquette classe catégorie etiqueta 标签 类别 分类 情感",
    ),
    "ids": ("input_ids", "ids token_ids"),
}
_OTHER_NAMES = (
    "id idx index name title description question answer query code score rating date source completion "
    "sentence1 sentence2 premise hypothesis column_1 titre 标题 编号 序号"
)
_ALL_NAMES = {*_OTHER_NAMES.split(), *(name for role in USUAL_NAMES.values() for name in " ".join(role).split())}


def name_key(name: Any) -> str:
    """Normalise a column's name, so that `Review Text`, `review-text` and `review_text` are equal."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def is_usual_name(cell: str) -> bool:
    return len(cell) < 40 and name_key(cell) in _ALL_NAMES


def unnamed(index: int) -> str:
    return f"column_{index + 1}"
