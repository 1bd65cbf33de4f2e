"""Each script has one planted fault. The first finding names its line and its cause."""

import re

import pytest

from tests.diagnosis.gradients.scripts import loop, marked_line, trace

JUDGED = """
    model, tokenizer = tiny.causal(vocabulary=len(tiny.word_tokenizer())), tiny.word_tokenizer()
    judge = tiny.classifier()
"""

CUTS = {
    "detach": ("detach()", loop("out = model(x).detach()  # here\nloss = F.cross_entropy(out, y)")),
    "data": (".data", loop("out = model(x).data  # here\nloss = F.cross_entropy(out, y)")),
    "detach in place": ("detach()", loop("out = model(x)\nout.detach_()  # here\nloss = F.cross_entropy(out, y)")),
    "detach half way": (
        "model.0.weight and model.0.bias: detach()",
        loop("hidden = model[:2](x).detach()  # here\nloss = F.cross_entropy(model[2](hidden), y)"),
    ),
    "item": (
        "item() .* inferred",
        loop("""
            out = model(x)
            print(out.mean().item())
            total = 0
            for row, label in zip(out, y):
                total += F.cross_entropy(row, label).item()  # here
            print(out.std().item())
            loss = torch.tensor(total / 6, requires_grad=True)
        """),
    ),
    "float": ("float()", loop("value = float(model(x).sum())  # here\nloss = torch.tensor(value)")),
    "numpy": (
        "inferred.*NumPy",
        loop("out = model(x).detach().numpy()  # here\nloss = F.cross_entropy(torch.from_numpy(np.tanh(out)), y)"),
    ),
    "tolist": ("tolist()", loop("rows = model(x).tolist()  # here\nloss = F.cross_entropy(torch.tensor(rows), y)")),
    "FloatTensor": ("tolist()", loop("rows = model(x).tolist()  # here\nloss = torch.FloatTensor(rows).sum()")),
    "argmax": ("argmax()", loop("guess = model(x).argmax(1)  # here\nloss = F.mse_loss(guess.float(), y.float())")),
    "max": ("max()", loop("_, guess = torch.max(model(x), 1)  # here\nloss = F.mse_loss(guess.float(), y.float())")),
    "multinomial": (
        "tune reward",
        loop("drawn = torch.multinomial(model(x).softmax(1), 1)  # here\nloss = (drawn[:, 0] != y).float().mean()"),
    ),
    "categorical": (
        "tune reward",
        loop("""
            policy = torch.distributions.Categorical(logits=model(x))
            drawn = policy.sample()  # here
            loss = (drawn != y).float().mean().requires_grad_()
        """),
    ),
    "normal": (
        "rsample",
        loop("drawn = torch.distributions.Normal(model(x), 1).sample()  # here\nloss = drawn.square().mean()"),
    ),
    "long": ("integers", loop("out = model(x).long()  # here\nloss = out.float().sum()")),
    "to int": ("integers", loop("out = model(x).to(torch.int32)  # here\nloss = out.float().sum()")),
    "threshold": ("true or false", loop("out = model(x) > 0  # here\nloss = out.float().mean()")),
    "no_grad": ("no_grad", loop("with torch.no_grad():\n    out = model(x)  # here\nloss = F.cross_entropy(out, y)")),
    "inference_mode": (
        "inference_mode",
        loop("with torch.inference_mode():\n    out = model(x)  # here\nloss = F.cross_entropy(out.clone(), y)"),
    ),
    "no_grad as a decorator": (
        "no_grad",
        loop(
            "loss = F.cross_entropy(predict(x), y)",
            "model = mlp()\n@torch.no_grad()\ndef predict(x):\n    return model(x)  # here",
        ),
    ),
    "gradients left off": (
        "no_grad",
        loop("loss = F.cross_entropy(model(x), y)  # here", "model = mlp()\ntorch.set_grad_enabled(False)"),
    ),
    "torch.tensor": ("torch.tensor()", loop("out = torch.tensor(model(x))  # here\nloss = F.cross_entropy(out, y)")),
    "torch.tensor of a list": (
        "torch.stack",
        loop("""
            losses = [F.cross_entropy(row, label) for row, label in zip(model(x), y)]
            loss = torch.tensor(losses, requires_grad=True).mean()  # here
        """),
    ),
    "torch.Tensor of a list": (
        "No gradient reaches",
        loop("losses = [row.sum() for row in model(x)]\nloss = torch.Tensor(losses).mean()  # here"),
    ),
    "Variable": (
        "Variable()",
        loop("loss = torch.autograd.Variable(F.cross_entropy(model(x), y), requires_grad=True)  # here"),
    ),
    "a parameter made in forward": (
        "nn.Parameter()",
        loop("out = nn.Parameter(model(x))  # here\nloss = F.cross_entropy(out, y)"),
    ),
    "requires_grad_ on the loss": (
        "argmax()",
        loop("guess = model(x).argmax(1)  # here\nloss = (guess != y).float().mean()\nloss.requires_grad_(True)"),
    ),
    "inside a module": (
        "detach()",
        loop(
            "loss = F.cross_entropy(model(x), y)",
            """
            class Net(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.body, self.head = mlp(), nn.Linear(3, 3)
                def forward(self, x):
                    features = self.body(x).detach().cpu().numpy()  # here
                    return self.head(torch.as_tensor(features))
            model = Net()
            """,
        ),
    ),
    "a metric as the loss": (
        "argmax()",
        loop(
            """
            guesses = model(x).argmax(1).cpu().numpy()  # here
            loss = torch.tensor(1 - accuracy(guesses, y.numpy()), requires_grad=True)
            """,
            "model = mlp()\ndef accuracy(found, wanted):\n    return (found == wanted).mean()",
        ),
    ),
    "a reentrant checkpoint": (
        "use_reentrant=False",
        loop("""
            hidden = torch.utils.checkpoint.checkpoint(model[:2], x, use_reentrant=True)  # here
            loss = F.cross_entropy(model[2](hidden), y)
        """),
    ),
    "a reentrant checkpoint under LoRA": (
        "enable_input_require_grads",
        loop(
            "loss = model(input_ids=ids, labels=ids).loss  # here",
            """
            model = tiny.with_lora(tiny.causal("llama")).train()
            model.gradient_checkpointing_enable({"use_reentrant": True})
            model.disable_input_require_grads()
            """,
        ),
    ),
    "a custom function": (
        "autograd.Function",
        loop(
            "loss = Flip.apply(model(x)).sum()  # here",
            """
            class Flip(torch.autograd.Function):
                forward = staticmethod(lambda context, x: x.clone())
                backward = staticmethod(lambda context, gradient: None)
            model = mlp()
            """,
        ),
    ),
    "generate, decode and judge": (
        "generate.*inferred.*tune reward",
        loop(
            """
            drawn = model.generate(ids, do_sample=True, max_new_tokens=2, pad_token_id=0)  # here
            texts = tokenizer.batch_decode(drawn)
            loss = judge(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0].mean()
            """,
            JUDGED,
        ),
    ),
    "generate and a pipeline, in functions": (
        "generate.*inferred.*tune reward",
        loop(
            "loss = penalty(write(ids))",
            JUDGED
            + """
    import transformers
    classify = transformers.pipeline("text-classification", model=judge, tokenizer=tokenizer, device="cpu")
    def write(prompts):
        rows = model.generate(prompts, do_sample=True, max_new_tokens=2, pad_token_id=0)  # here
        return [tokenizer.decode(row, skip_special_tokens=True) for row in rows]
    def penalty(texts):
        scores = [result["score"] for result in classify(texts)]
        return torch.tensor(scores, requires_grad=True).mean()
            """,
        ),
    ),
    "generate and no optimizer": (
        "generate.*tune reward",
        JUDGED
        + """
    drawn = model.generate(ids, do_sample=True, max_new_tokens=2, pad_token_id=0)  # here
    text = tokenizer.decode(drawn[0])
    judge(**tokenizer(text, return_tensors="pt")).logits.sum().backward()
        """,
    ),
    "argmax, decode and judge": (
        "argmax.*inferred.*tune reward",
        loop(
            """
            best = model(ids).logits.argmax(-1)  # here
            texts = [" ".join(tokenizer.convert_ids_to_tokens(row)) for row in best]
            loss = judge(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0].mean()
            """,
            JUDGED,
        ),
    ),
    "a generator that stays detached": (
        "the 4 parameters of generator: detach()",
        """
        generator, critic = mlp(4, 4), mlp(4, 1)
        first, second = torch.optim.Adam(critic.parameters()), torch.optim.Adam(generator.parameters())
        for step in range(5):
            fake = generator(torch.randn(6, 4)).detach()  # here
            first.zero_grad()
            (critic(fake).mean() - critic(x).mean()).backward()
            first.step()
            second.zero_grad()
            (-critic(fake).mean()).backward()
            second.step()
        """,
    ),
    "a Trainer with a loss of its own": (
        "argmax()",
        """
        import tempfile, transformers
        class Strict(transformers.Trainer):
            def compute_loss(self, model, inputs, **_):
                guesses = model(inputs["input_ids"]).logits.argmax(-1)  # here
                return (guesses != inputs["labels"]).float().mean().requires_grad_()
        with tempfile.TemporaryDirectory() as folder:
            options = transformers.TrainingArguments(folder, max_steps=5, use_cpu=True, report_to=[])
            Strict(tiny.classifier(), options, train_dataset=[{"input_ids": ids[0], "labels": 1}] * 8).train()
        """,
    ),
    "a sampling loop in a class": (
        "multinomial.*inferred.*tune reward",
        JUDGED
        + """
    class Tuner:
        def __init__(self):
            self.optimizer, self.texts = torch.optim.Adam(model.parameters()), []
        def write(self):
            tokens = [5]
            for _ in range(2):
                chances = model(torch.tensor([tokens])).logits[0, -1].softmax(0)
                print(chances.max().item())
                tokens.append(torch.multinomial(chances, 1).item())  # here
            self.texts.append(tokenizer.decode(tokens))
        def step(self):
            self.write()
            loss = torch.from_numpy(np.array([len(text) / 9 for text in self.texts])).mean()
            loss.requires_grad = True
            loss.backward()
            self.optimizer.step()
    Tuner().step()
        """,
    ),
    "samples that pass through a file": (
        "generate.*inferred",
        loop(
            """
        drawn = model.generate(ids, do_sample=True, max_new_tokens=2, pad_token_id=0)  # here
        with open(__file__ + ".txt", "w") as out:
            out.write(tokenizer.decode(drawn[0]))
        text = open(__file__ + ".txt").read()
        loss = judge(**tokenizer(text, return_tensors="pt")).logits.sum()
    """,
            JUDGED,
        ),
    ),
    "samples judged as ids": (
        "generate",
        loop(
            """
        drawn = model.generate(ids, do_sample=True, max_new_tokens=2, pad_token_id=0)  # here
        loss = judge(drawn).logits.sum()
    """,
            JUDGED,
        ),
    ),
    "a cut beside samples that are only shown": (
        "item()",
        loop(
            """
        print(tokenizer.decode(model.generate(ids, max_new_tokens=1, pad_token_id=0)[0]))
        value = model(ids, labels=ids).loss.item()  # here
        print(tokenizer.decode(model.generate(ids, max_new_tokens=1, pad_token_id=0)[0]))
        loss = torch.tensor(value, requires_grad=True)
    """,
            JUDGED,
        ),
    ),
    "a judge under no_grad": (
        "generate",
        loop(
            """
        drawn = model.generate(ids, do_sample=True, max_new_tokens=2, pad_token_id=0)  # here
        texts = tokenizer.batch_decode(drawn)
        with torch.no_grad():
            reward = judge(**tokenizer(texts, padding=True, return_tensors="pt")).logits.mean().item()
        loss = torch.tensor(-reward, requires_grad=True)
    """,
            JUDGED,
        ),
    ),
    "REINFORCE with log-probabilities as numbers": (
        "item()",
        loop("""
        policy = torch.distributions.Categorical(logits=model(x[0]))
        action = policy.sample()
        logprob = policy.log_prob(action).item()  # here
        loss = torch.tensor(-logprob * float(action == 1), requires_grad=True)
    """),
    ),
    "REINFORCE scored under no_grad": (
        "no_grad",
        loop(
            """
        drawn = model.generate(ids, do_sample=True, max_new_tokens=2, pad_token_id=0)
        with torch.no_grad():
            logits = model(drawn).logits  # here
        loss = -logits[:, :-1].log_softmax(-1).gather(-1, drawn[:, 1:, None]).mean()
    """,
            JUDGED,
        ),
    ),
    "a copy into a buffer": (
        "item()",
        loop(
            """
            out, kept = model(x), torch.zeros(6)
            for n in range(6):
                kept[n] = out[n, 0].item()  # here
            loss = kept.sum()
            """
        ),
    ),
    "a weight through .data": (
        "data",
        loop("loss = F.linear(x, model.weight.data, model.bias).sum()  # here", "model = nn.Linear(4, 3)"),
    ),
    "a cut from the second step": (
        "detach",
        loop("out = model(x)\nif step:\n    out = out.detach()  # here\nloss = out.sum()"),
    ),
    "a cut before a log that is returned": (
        "item()",
        """
        def epoch(model, optimizer):
            spreads = []
            for step in range(5):
                out = model(x)
                value = out.square().mean().item()  # here
                spreads.append(out.std().item())
                torch.tensor(value, requires_grad=True).backward()
                optimizer.step()
            return spreads
        model = mlp()
        history = epoch(model, torch.optim.Adam(model.parameters()))
        """,
    ),
    "numbers that go through a constructor and a module": (
        "tolist()",
        loop(
            """
            rows = model(x).tolist()  # here
            batch = Batch(2, rows=rows)
            print(model(x).sum().item())
            loss = Size()(batch.halved())
            """,
            """
            class Batch:
                def __init__(self, divisor, rows):
                    self.divisor, self.content = divisor, rows
                def halved(self):
                    return np.array(self.content) / self.divisor
            class Size(nn.Module):
                def forward(self, values):
                    return torch.tensor(values, requires_grad=True).sum()
            model = mlp()
            """,
        ),
    ),
    "a list that a function fills, and a callback": (
        "item()",
        loop(
            "sums = []\ncollect(model(x), sums)\nloss = torch.stack(list(map(wrap, sums))).sum()",
            """
            def collect(out, into):
                into.append(out.sum().item())  # here
            def wrap(value):
                return torch.tensor(value)
            model = mlp()
            """,
        ),
    ),
    "backward of a Python number": (
        "the 4 parameters of model: item()",
        loop("loss = F.cross_entropy(model(x), y).item()  # here\nprint(model(x).sum().item())"),
    ),
    "backward of a NumPy number, and no optimizer": (
        "the 4 parameters of model: detach.*NumPy",
        "model = mlp()\nout = model(x).detach().numpy()  # here\nloss = np.mean(out**2)\nloss.backward()",
    ),
    "an exponent as a number": (
        "model.power: item()",
        loop(
            "power = model.power.item()  # here\nloss = (model(x).abs() ** power).sum()",
            "model = mlp()\nmodel.power = nn.Parameter(torch.ones(()))",
        ),
    ),
    "a parameter that is clamped as well as cut": (
        "model.scale: detach()",
        loop(
            "model.scale.data = model.scale.data.clamp(0, 2)\nloss = model(x).sum() * model.scale.detach()  # here",
            "model = mlp()\nmodel.scale = nn.Parameter(torch.ones(()))",
        ),
    ),
    "a caught error": (
        "detach",
        "model = mlp()\ntry:\n    model(x).detach().sum().backward()  # here\nexcept RuntimeError as e:\n    print(e)",
    ),
}

OTHERS = {
    "layers in a plain list": (
        "model.layers.0.*unregistered.*ModuleList",
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers, self.head = [nn.Linear(4, 4) for _ in range(2)], nn.Linear(4, 3)  # here
            def forward(self, x):
                return self.head(self.layers[1](self.layers[0](x)))
        model = Net()
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(5):
            model(x).sum().backward()
            optimizer.step()
    """,
    ),
    "a layer that is made anew in each step": (
        "Linear.weight and Linear.bias, which no optimizer holds",
        """
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())  # here
        for _ in range(5):
            loss = nn.Linear(3, 3)(model(x)).sum()
            loss.backward()
            optimizer.step()
        """,
    ),
    "a weight that is replaced by its update": (
        "sub() makes a new tensor.*in place",
        """
        weight = torch.randn(4, 3, requires_grad=True)
        for _ in range(5):
            (x @ weight).square().sum().backward()
            weight = weight - 0.1 * weight.grad  # here
        """,
    ),
    "an error in an object that makes up its attributes": (
        "KeyError: 'rate'",
        """
        class Options(dict):
            def __getattr__(self, name):
                return self[name]  # here
        torch.optim.SGD(mlp().parameters(), Options().rate)
        """,
    ),
    "a row that is masked whole": (
        "softmax() is given infinity",
        loop("scores = model(x) + torch.full([6, 3], -torch.inf)\nloss = scores.softmax(1)[:, 0].sum()  # here"),
    ),
    "overflow": ("exp", loop("loss = (model(x) * 1000).exp().sum()  # here")),
    "requires_grad_ on a frozen model's loss": (
        "silences the error",
        """
        model = mlp().requires_grad_(False)
        loss = F.cross_entropy(model(x), y)
        loss.requires_grad_(True)  # here
        loss.backward()
        """,
    ),
    "a model frozen whole": (
        "frozen",
        "model = mlp().requires_grad_(False)\nF.cross_entropy(model(x), y).backward()  # here",
    ),
    "a parameter moved after wrapping": (
        "model.scale is not a leaf: to()",
        loop(
            "loss = (model(x) * model.scale).sum()",
            "model = mlp()\nmodel.scale = nn.Parameter(torch.ones(3)).to(torch.float64)  # here",
        ),
    ),
    "a moved parameter given to an optimizer": (
        "not a leaf",
        "weight = nn.Parameter(torch.ones(3)).to(torch.float64)  # here\ntorch.optim.SGD([weight], lr=0.1)",
    ),
    "a copy that the steps never reach": (
        "copy of weight",
        loop("loss = moved.sum()", "weight = nn.Parameter(torch.ones(3))\nmoved = weight.double()  # here", "[weight]"),
    ),
    "a head replaced after the optimizer": (
        "model.2.weight and model.2.bias, which no optimizer holds",
        """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)  # here
        model[2] = nn.Linear(8, 3)
        for step in range(5):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
        """,
    ),
    "the optimizer of another model": (
        "no optimizer holds",
        """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)  # here
        model = copy.deepcopy(model)
        for step in range(5):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
        """,
    ),
    "a head that the optimizer lacks": (
        "head.weight and head.bias, which no optimizer holds",
        """
        model, head = mlp(), nn.Linear(3, 3)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)  # here
        for step in range(5):
            F.cross_entropy(head(model(x)), y).backward()
            optimizer.step()
        """,
    ),
    **{
        f"zero_grad({option}) before step": (
            "erased",
            f"""
            model = mlp()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for step in range(5):
                F.cross_entropy(model(x), y).backward()
                optimizer.zero_grad({option})  # here
                optimizer.step()
            """,
        )
        for option in ("", "set_to_none=False")
    },
    "no backward": (
        "Call backward",
        """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(5):
            F.cross_entropy(model(x), y).backward
            optimizer.step()  # here
        """,
    ),
    "a factor of zero": ("all zero.*mul()", loop("loss = F.cross_entropy(model(x), y) * 0.0  # here")),
    "round": ("all zero.*round()", loop("out = model(x).round()  # here\nloss = F.cross_entropy(out, y)")),
    "dead units": (
        r"all zero.*relu() in model.1 \(ReLU\)",
        loop(
            "loss = F.cross_entropy(model(x), y)  # here",
            "model = mlp()\nmodel[1] = nn.ReLU()\nnn.init.constant_(model[0].bias, -100)",
        ),
    ),
    "a softmax over one class": (
        "all zero.*softmax()",
        loop("out = model(x).softmax(1)  # here\nloss = F.mse_loss(out[:, 0], y.float())", "model = mlp(4, 1)"),
    ),
    "the log of a negative number": (
        r"not finite.*log() in model.1 \(Log\) gives NaN",
        loop(
            "loss = model(x).square().mean()",
            """
            class Log(nn.Module):
                def forward(self, x):
                    return x.log()  # here
            model = mlp()
            model[1] = Log()
            """,
        ),
    ),
    "the root of zero": (
        "not finite.*sqrt()",
        loop("out = model(x)\ndistance = (out - out[0]).square().sum(1).sqrt()  # here\nloss = distance.mean()"),
    ),
    "NaN in the data": (
        r"not finite.*model.0 \(Linear\) is given NaN",
        loop("loss = F.cross_entropy(model(x), y)  # here", "model = mlp()\nx[2, 1] = torch.nan"),
    ),
    "a token id": (
        "Index 50 .*model.transformer.wte, which has 50 rows.*resize_token_embeddings",
        loop("loss = model(ids, labels=ids).loss  # here", "model = tiny.causal()\nids[1, 3] = 50"),
    ),
    "a position": (
        "Index 64 .*wpe, which has 64 rows.*longer",
        loop("loss = model(ids.repeat(1, 10)).logits.sum()  # here", "model = tiny.causal()"),
    ),
    "a position in BERT": (
        "position_embeddings, which has 64 rows.*longer",
        loop("loss = model(ids.repeat(1, 10)).logits.sum()  # here", "model = tiny.classifier('bert')"),
    ),
    "a position in RoBERTa": (
        "position_embeddings, which has 64 rows.*longer",
        loop("loss = model(ids.repeat(1, 9)).logits.sum()  # here", "model = tiny.classifier('roberta')"),
    ),
    "a token type": (
        "Index 2 .*token_type_embeddings, which has 2 rows",
        loop("loss = model(ids, token_type_ids=ids * 0 + 2).logits.sum()  # here", "model = tiny.classifier('bert')"),
    ),
    "a result changed in place": (
        "add() changes the result of sigmoid()",
        loop("""
            hidden = model(x)
            out = hidden.sigmoid()
            hidden += 1
            out += 1  # here
            loss = (out + (2 * hidden).relu_()).sum()
        """),
    ),
    "a residual sum into an in-place ReLU": (
        "the result of relu()",
        loop("out = nn.ReLU(inplace=True)(model(x))\nout += x[:, :3]  # here\nloss = out.sum()"),
    ),
    "the same on a view": (
        "the result of relu()",
        loop("out = nn.ReLU(inplace=True)(model(x[None]))\nout += x[:, :3]  # here\nloss = out.sum()"),
    ),
    "a part of an input changed in place": (
        "an input of linear()",
        loop("hidden = model[0](x[None])\nloss = model[2](hidden).relu_().sum()\nhidden[0, :, 0] = 0  # here"),
    ),
    "a step between two backward passes": (
        "an input of linear().*step()",
        loop("loss = model(x).sum()\nloss.backward(retain_graph=True)\noptimizer.step()  # here"),
    ),
    "a second backward": (
        "a second time",
        "loss = mlp()(x).sum()\nloss.backward()\nloss.backward()  # here",
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CUTS | OTHERS)
def test_the_first_failure_names_the_line_and_the_cause(name, tmp_path):
    words, code = (CUTS | OTHERS)[name]
    result = trace(tmp_path, code)
    first, script = result.findings[0], tmp_path / "train.py"
    assert (first.level, first.file, first.line) == ("fail", str(script), marked_line(script)), result.findings
    assert re.search(words.replace("()", r"\(\)"), f"{first.message} {first.fix}"), result.findings
    assert first.fix
    if name in CUTS:
        assert [finding.level for finding in result.findings].count("fail") == 1, result.findings
