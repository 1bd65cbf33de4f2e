"""Families that have no fast path, but differ from what the plain path assumes."""

from tunefork.models.families.record import Family, register

register(Family(ignores_padding=True), "albert", "deberta", "deberta-v2", "ernie", "gpt_neox", "modernbert")
register(Family(positions_from_mask=True), "bloom", "falcon_mamba", "mamba", "mamba2", "mpt")
register(Family(pretraining_predicts_tokens=False), "funnel")
