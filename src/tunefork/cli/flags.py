"""Help for the flags that mean the same in every command. A command's docstring describes its own."""

GROUPS: dict[str, dict[str, str]] = {
    "Models": {
        "model": "A Hub name or a local folder.",
        "tokenizer": "A Hub name or a local folder, if the tokenizer is not with the model.",
        "classifier": "A Hub name, a folder, or FILE.py:NAME, a function from texts to label probabilities.",
        "label_map": "Pairs the data's labels with the classifier's, as in good=POSITIVE,bad=NEGATIVE.",
        "device": "auto, cpu, cuda[:N], mps, xpu[:N] or directml[:N].",
        "precision": "auto is bf16 where the hardware has it, else fp32.",
    },
    "Sampling": {
        "samples": "Samples for each prompt.",
        "template": "The prompt, with columns in braces, as in '{label}: {text}'. By default, the row's text.",
        "max_prompt_tokens": "Where prompts are cut. By default, at the 99th percentile of their lengths.",
        "max_new_tokens": "The most tokens in a continuation. By default, as many as prompts may have.",
        "temperature": "Above 1 is more varied, below 1 more predictable.",
        "top_p": "Keep the likeliest tokens that together hold this share. 1 is off.",
        "top_k": "Keep this many of the likeliest tokens. 0 is off.",
        "repetition_penalty": "Above 1 makes tokens already in the prompt or the continuation less likely.",
    },
    "Training": {
        "steps": "Optimizer steps.",
        "epochs": "Passes over the rows, instead of --steps.",
        "eval_every": "Steps between measurements, of which the best decides the weights kept. By default, an eighth.",
        "lr": "Peak learning rate.",
        "encoder_lr": "Peak learning rate of a pretrained encoder.",
        "reinforce_steps": "Steps of reinforcement.",
        "tag_weights": "Weights of the tag classes in the loss.",
        "batch_size": "Rows (prompts) in a step.",
        "accumulate": "Split each step into this many parts, to use less memory.",
        "kl": "Weight of the penalty for moving away from the starting model.",
        "lora": "Train LoRA adapters of this rank instead of the weights.",
        "train_embeddings": "Train the token embeddings and the output head too.",
        "eval": "Rows to measure on, of which at most 1,024 are sampled. By default, some are held out of DATA.",
        "save_every": "Steps between checkpoints.",
        "resume": "Go on from the last checkpoint, or give the result of a finished run again.",
    },
    "Reading": {
        "text": "The text column, by name or position from 1, if it cannot be found.",
        "label": "The label column, by name or position from 1, if it cannot be found.",
        "ids": "The column of token ids, if it cannot be found.",
        "limit": "Use at most this many rows.",
        "format": "The file format, if it cannot be told from the file.",
        "encoding": "The text encoding, such as gb18030 or cp1252.",
        "separator": "The character between columns.",
        "header": "Whether the first row names the columns.",
        "sheet": "The sheet of a workbook, by name or position from 1.",
        "skip_damaged": "Skip damaged TFRecord records, and count the loss.",
    },
    "General": {
        "seed": "Decides every random choice.",
        "config": "A TOML file of these options. Flags win.",
        "json": "Print the result as one JSON object.",
        "debug": "Show the traceback of an error.",
    },
}

# Flags that share a name with one above but mean something else, and so are listed with the command's own.
NOT_SHARED = {"tune_contrastive": ["temperature"]}
