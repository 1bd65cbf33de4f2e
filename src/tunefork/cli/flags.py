"""Help for the flags that mean the same in every command. A command's docstring describes its own."""

GROUPS: dict[str, dict[str, str]] = {
    "Models": {
        "model": "A name on the Hugging Face Hub, as NAME or NAME@REVISION, or a local folder.",
        "tokenizer": "A Hub name or a local folder, if the tokenizer is not with the model.",
        "classifier": "A Hub name, a folder, or FILE.py:NAME, a function from texts to label probabilities.",
        "label_map": "Pairs the data's labels with the classifier's, as in good=POSITIVE,bad=NEGATIVE.",
        "device": "cpu, cuda[:N], mps, xpu[:N] or directml[:N]. auto takes the best that works.",
        "precision": "auto is bf16 where the hardware has it, else fp32. int8, where offered, is for speed on a CPU.",
    },
    "Sampling": {
        "samples": "Samples for each prompt.",
        "template": 'The prompt, with columns in braces, as in "{label}: {text}". By default, the text of the row.',
        "max_prompt_tokens": "Where prompts are cut, in tokens. By default, at the 99th percentile of their lengths.",
        "max_new_tokens": "The most tokens in a continuation. By default, as many as prompts may have.",
        "temperature": "Above 1 is more varied, below 1 more predictable.",
        "top_p": "Sample from the likeliest tokens that together hold this much probability. 1 is off.",
        "top_k": "Sample from this many of the likeliest tokens. 0 is off.",
        "repetition_penalty": "Above 1 makes tokens already in the prompt or the continuation less likely.",
    },
    "Training": {
        "steps": "Optimizer steps.",
        "epochs": "Passes over the rows, instead of --steps.",
        "eval_every": "Steps between measurements; the best weights are kept. By default, an eighth of the run.",
        "lr": "Peak learning rate.",
        "encoder_lr": "Peak learning rate of a pretrained encoder.",
        "reinforce_steps": "Steps of reinforcement.",
        "tag_weights": "Weights of the tag classes in the loss.",
        "batch_size": "Rows in a step.",
        "accumulate": "Split each step into this many parts, to use less memory.",
        "kl": "Weight of the penalty for moving away from the starting model.",
        "lora": "Train LoRA adapters of this rank instead of the weights.",
        "train_embeddings": "Train the token embeddings and the output head too.",
        "eval": "Rows to measure on, at most 1,024 of them. By default, some are held out of DATA.",
        "save_every": "Steps between checkpoints.",
        "resume": "Go on from the last checkpoint, or give the result of a finished run again.",
    },
    "Reading": {
        "text": "The text column, by name or position from 1. By default it is looked for.",
        "label": "The label column, by name or position from 1. By default it is looked for.",
        "ids": "The column of token ids. By default it is looked for.",
        "limit": "Use at most this many rows.",
        "format": "The format of DATA, such as csv, jsonl or text. By default it is detected.",
        "encoding": "The text encoding, such as gb18030 or cp1252. By default it is detected.",
        "separator": "The character between columns. By default it is detected.",
        "header": "Whether the first row names the columns. By default it is detected.",
        "sheet": "The sheet of a workbook, by name or position from 1.",
        "skip_damaged": "Skip damaged TFRecord records, and count the loss.",
    },
    "General": {
        "seed": "Decides every random choice.",
        "config": "A TOML file of these options, with a NAME = VALUE on each line. Flags win.",
        "json": "Print the result as one JSON object.",
        "debug": "Show the traceback of an error.",
    },
}

# Flags that share a name with one above but mean something else, and so are listed with the command's own.
NOT_SHARED = {"tune_contrastive": ["temperature"]}

# The panel and the help of flags that mean something else in the commands that do not train.
TRAINING_COMMANDS = ("tune_", "augment", "demo")
WITHOUT_TRAINING = {"batch_size": ("Models", "At most so many rows in a pass of the model. Results do not change.")}

# What help calls a value. Those of these types may name a file or a folder, so a shell completes them as paths.
PATH_TYPES = {
    "Location": "PATH",
    "Data": "DATA",
    "Documents": "DOCS",
    **dict.fromkeys(["Model", "Tokenizer", "Classifier"], "MODEL"),
    "Reward": "FILE.py:NAME",
}
VALUE_NAMES = {
    **dict.fromkeys(["text", "label", "ids", "pair", "prefix", "good", "bad", "group"], "COLUMN"),
    **dict.fromkeys(["device", "format", "to", "encoding", "sheet"], "NAME"),
    **dict.fromkeys(["input", "prompt", "pair_prompt", "template", "description", "label_separator"], "TEXT"),
    **dict.fromkeys(["label_map", "tag_weights"], "PAIRS"),
    **dict.fromkeys(["add_tokens", "protect"], "TOKEN..."),
    "negatives": "COLUMN...",
    "candidates": "WORD...",
    "none": "LABEL",
    "separator": "CHAR",
    "lora": "RANK",
}
