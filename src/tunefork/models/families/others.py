"""Families that have no fast path, but differ from what the plain path assumes."""

from tunefork.models.families.record import Family, register

register(Family(ignores_padding=True), "albert", "deberta", "deberta-v2", "ernie", "gpt_neox")
register(Family(positions_from_mask=True), "bloom", "mpt", "roformer")
register(Family(positions_from_mask=True, masks_cache=False), "falcon_mamba", "mamba", "mamba2")
register(Family(cache="fixed rows"), "minimax", "xlstm")
register(Family(cache="one row"), "rwkv")
register(Family(cache=None), "cpmant", "recurrent_gemma", "xlm")
register(Family(pretraining_predicts_tokens=False), "funnel")
