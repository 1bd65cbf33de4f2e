"""A false failure is as bad as a miss. These scripts cut gradients only where they mean to."""

import pytest

from tests.diagnosis.gradients.scripts import loop, trace

TRAINER = """
    import peft, tempfile, transformers
    model = {model}
    rows = [dict(input_ids=row, labels={labels}) for row in ids] * 8
    with tempfile.TemporaryDirectory() as folder:
        options = transformers.TrainingArguments(
            folder, max_steps=5, per_device_train_batch_size=2, use_cpu=True, report_to=[], {options}
        )
        transformers.Trainer(model, options, train_dataset=rows, eval_dataset=rows[:2]).train()
"""

SOUND = {
    "logging and metrics": loop("""
        out = model(x)
        loss = F.cross_entropy(out, y)
        accuracy = (out.argmax(1) == y).float().mean().item()
        print(f"{loss:.3f} {loss.item()} {accuracy}", out.detach().numpy().max(), out.tolist()[0])
    """),
    "evaluation between steps": loop("""
        model.eval()
        with torch.no_grad():
            held_out = F.cross_entropy(model(x), y).item()
        with torch.inference_mode():
            model(x).argmax(1)
        model.train()
        loss = F.cross_entropy(model(x), y) + 0.0
    """),
    "a frozen body": loop("loss = F.cross_entropy(model(x), y)", "model = mlp()\nmodel[0].requires_grad_(False)"),
    "features under no_grad": loop(
        "with torch.no_grad():\n    features = body(x)\nloss = F.cross_entropy(model(features), y)",
        "body, model = mlp(4, 4), mlp()",
    ),
    "a teacher that follows its student": loop(
        """
        with torch.no_grad():
            for old, new in zip(teacher.parameters(), model.parameters()):
                old.lerp_(new, 0.1)
        loss = F.mse_loss(model(x), teacher(x).detach())
        """,
        "model, teacher = mlp(), mlp()",
    ),
    "a frozen judge of soft outputs": loop(
        "loss = judge(model(x).softmax(1)).mean()", "model, judge = mlp(), mlp(3, 1).requires_grad_(False)"
    ),
    "REINFORCE": loop("""
        policy = torch.distributions.Categorical(logits=model(x))
        actions = policy.sample()
        rewards = torch.tensor([float(a == b) for a, b in zip(actions.tolist(), y.tolist())])
        loss = -(policy.log_prob(actions) * (rewards - rewards.mean())).mean() - 0.01 * policy.entropy().mean()
    """),
    "REINFORCE on text": loop(
        """
        drawn = model.generate(ids, do_sample=True, max_new_tokens=2, pad_token_id=0)
        with torch.no_grad():
            judged = tokenizer(tokenizer.batch_decode(drawn), padding=True, return_tensors="pt")
            rewards = judge(**judged).logits.softmax(1)[:, 1]
        logprobs = model(drawn).logits[:, -3:-1].log_softmax(-1).gather(-1, drawn[:, -2:, None]).sum((1, 2))
        loss = -(logprobs * (rewards - rewards.mean())).mean()
        """,
        "tokenizer, judge = tiny.word_tokenizer(), tiny.classifier()\nmodel = tiny.causal(vocabulary=len(tokenizer))",
    ),
    "an actor and a critic": loop(
        """
        policy, value = torch.distributions.Categorical(logits=model(x)), critic(x)[:, 0]
        actions = policy.sample()
        rewards = (actions == y).float()
        loss = sum(-p * (r - v.item()) for p, r, v in zip(policy.log_prob(actions), rewards, value))
        loss = loss + F.mse_loss(value, rewards)
        """,
        "model, critic = mlp(), mlp(4, 1)",
        "[*model.parameters(), *critic.parameters()]",
    ),
    "straight through": loop("out = model(x)\nloss = F.cross_entropy(out + (out.round() - out).detach(), y)"),
    "hard Gumbel samples": loop("loss = (F.gumbel_softmax(model(x), hard=True) * x[:, :3]).sum()"),
    "pseudo-labels": loop("loss = F.cross_entropy(model(x + 0.1), model(x).argmax(1))"),
    "a detached maximum": loop("out = model(x)\nloss = (out - out.max().detach()).exp().sum().log()"),
    "masks of minus infinity": loop(
        "loss = model(x).masked_fill(torch.eye(6, 3) > 0, -torch.inf).softmax(1)[:, 0].sum()"
    ),
    "a last layer that starts at zero": loop(
        "loss = F.cross_entropy(model(x), y)", "model = mlp()\nnn.init.zeros_(model[2].weight)"
    ),
    "a recurrent state": loop(
        "out, state = model(x[None], state)\nstate = tuple(part.detach() for part in state)\nloss = out.square().sum()",
        "model, state = nn.LSTM(4, 3, batch_first=True), None",
    ),
    "lazy, normalised and sparse layers": """
        table = nn.Embedding(20, 4, sparse=True)
        model = nn.Sequential(table, nn.Flatten(), nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Tanh())
        model.append(nn.utils.parametrizations.spectral_norm(nn.Linear(8, 3)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(5):
            optimizer.zero_grad()
            F.cross_entropy(model(ids), y[:2]).backward()
            optimizer.step()
    """,
    "the older weight_norm": loop("loss = model(x).square().sum()", "model = nn.utils.weight_norm(nn.Linear(4, 3))"),
    "outputs kept on the module": loop("model.last = model(x)\nloss = F.cross_entropy(model.last, y)"),
    "checkpoints": loop("""
        hidden = torch.utils.checkpoint.checkpoint(model[:2], x, use_reentrant=False)
        loss = F.cross_entropy(torch.utils.checkpoint.checkpoint(model[2], hidden, use_reentrant=True), y)
    """),
    "a function with its own derivative": loop(
        "loss = Flip.apply(model(x)).square().sum()",
        """
        class Flip(torch.autograd.Function):
            forward = staticmethod(lambda context, x: torch.from_numpy(x.detach().numpy().copy()))
            backward = staticmethod(lambda context, gradient: -gradient)
        model = mlp()
        """,
    ),
    "torch.compile": loop("loss = F.cross_entropy(model(x), y)", "model = torch.compile(mlp(), backend='eager')"),
    "TorchScript": loop("loss = F.cross_entropy(model(x), y)", "model = torch.jit.script(mlp())"),
    "accumulation, clipping, a schedule and mixed precision": """
        model = mlp()
        optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu")
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
        loader = torch.utils.data.DataLoader(list(zip(x, y)) * 8, batch_size=2, shuffle=True)
        for number, (rows, labels) in enumerate(loader, 1):
            with torch.autocast("cpu"):
                loss = F.cross_entropy(model(rows), labels) / 4
            scaler.scale(loss).backward()
            if number % 4 == 0:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                model.zero_grad()
    """,
    "a GAN with a gradient penalty": """
        generator, critic = mlp(4, 4), mlp(4, 1)
        first, second = torch.optim.Adam(critic.parameters()), torch.optim.Adam(generator.parameters())
        for step in range(40):
            fake = generator(torch.randn(6, 4))
            between = ((x + fake.detach()) / 2).requires_grad_(True)
            (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            first.zero_grad()
            (critic(fake.detach()).mean() - critic(x).mean() + (slope.norm(dim=1) - 1).square().mean()).backward()
            first.step()
            if step % 5 == 4:
                second.zero_grad()
                (-critic(fake).mean()).backward()
                second.step()
    """,
    "a GAN whose halves are frozen in turn": """
        generator, critic = mlp(4, 4), mlp(4, 1)
        optimizers = {part: torch.optim.Adam(part.parameters()) for part in (generator, critic)}
        for step in range(10):
            for part, other, sign in [(critic, generator, 1), (generator, critic, -1)]:
                part.requires_grad_(True), other.requires_grad_(False)
                (sign * critic(generator(x)).mean()).backward()
                optimizers[part].step()
                optimizers[part].zero_grad()
    """,
    "adversarial inputs": loop("""
        rows = x.clone().requires_grad_(True)
        F.cross_entropy(model(rows), y).backward()
        loss = F.cross_entropy(model((rows + 0.1 * rows.grad.sign()).detach()), y)
    """),
    "an input that is optimised": loop(
        "loss = model(rows).sum()", "model, rows = mlp().eval().requires_grad_(False), x.requires_grad_()", "[rows]"
    ),
    "steps by hand": """
        weight = torch.zeros(4, 3, requires_grad=True)
        for step in range(5):
            F.cross_entropy(x @ weight, y).backward()
            with torch.no_grad():
                weight -= 0.1 * weight.grad
                weight.grad.zero_()
    """,
    "steps by hand through .data": """
        model = mlp()
        for step in range(5):
            model.zero_grad()
            F.cross_entropy(model(x), y).backward()
            for parameter in model.parameters():
                parameter.data.add_(parameter.grad, alpha=-0.1)
    """,
    "a closure": """
        model = mlp()
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)
        def closure():
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            return loss
        for step in range(5):
            optimizer.step(closure)
    """,
    "gradients from torch.func": """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        loss = lambda weights: F.cross_entropy(torch.func.functional_call(model, weights, x), y)
        for step in range(5):
            gradients = torch.func.grad(loss)({name: p.detach() for name, p in model.named_parameters()})
            for name, parameter in model.named_parameters():
                parameter.grad = gradients[name]
            optimizer.step()
    """,
    "learning to learn": loop(
        """
        slopes = torch.autograd.grad(F.cross_entropy(model(x), y), list(model.parameters()), create_graph=True)
        loss = F.cross_entropy(F.linear(x, model.weight - 0.1 * slopes[0], model.bias - 0.1 * slopes[1]), y)
        """,
        "model = nn.Linear(4, 3)",
    ),
    "a causal model that shows samples": loop(
        "print(model.generate(ids, max_new_tokens=1, pad_token_id=0))\nloss = model(ids, labels=ids).loss",
        "model = tiny.causal('llama').train()",
    ),
    "new LoRA adapters": loop(
        "loss = model(input_ids=ids, labels=ids).loss",
        "import peft\nmodel = peft.get_peft_model(tiny.causal('llama'), peft.LoraConfig(r=2)).train()",
    ),
    "preferences against a reference": loop(
        """
        with torch.no_grad():
            before = reference(ids).logits.log_softmax(-1).gather(-1, ids[..., None]).sum((1, 2))
        gain = model(ids).logits.log_softmax(-1).gather(-1, ids[..., None]).sum((1, 2)) - before
        loss = -F.logsigmoid(gain[0] - gain[1])
        """,
        "model = tiny.causal()\nreference = copy.deepcopy(model)",
    ),
    "a Trainer": TRAINER.format(
        model="tiny.classifier('bert')",
        labels="1",
        options="eval_strategy='steps', eval_steps=1, logging_steps=1, gradient_accumulation_steps=2",
    ),
    "a Trainer with LoRA, warm-up and checkpoints": TRAINER.format(
        model="peft.get_peft_model(tiny.causal('llama'), peft.LoraConfig(r=2, task_type='CAUSAL_LM'))",
        labels="row",
        options="warmup_steps=4, gradient_checkpointing=True, gradient_checkpointing_kwargs={'use_reentrant': True}",
    ),
    "a loss built up from zero": loop(
        """
        loss = torch.tensor(0.0, requires_grad=True)
        for row in model(x):
            loss = loss + row.square().sum()
        running = loss.item()
        """
    ),
    "losses weighted by their own size": loop(
        "out = model(x)\na, b = out.square().mean(), F.cross_entropy(out, y)\nloss = a / a.item() + b / b.detach()"
    ),
    "Q-learning": loop(
        """
        target = 1 + 0.9 * old(x).max(1).values.detach()
        loss = F.smooth_l1_loss(model(x).gather(1, y[:, None])[:, 0], target)
        old.load_state_dict(model.state_dict())
        """,
        "model, old = mlp(), mlp()",
    ),
    "packed sequences": loop(
        """
        packed = nn.utils.rnn.pack_padded_sequence(x.view(2, 3, 4), [3, 2], batch_first=True)
        loss = nn.utils.rnn.pad_packed_sequence(model(packed)[0])[0].sum()
        """,
        "model = nn.GRU(4, 3, bidirectional=True)",
    ),
    "accelerate": """
        import accelerate
        runner, model = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2), mlp()
        loader = torch.utils.data.DataLoader(list(zip(x, y)) * 4, batch_size=2)
        model, optimizer, loader = runner.prepare(model, torch.optim.AdamW(model.parameters()), loader)
        for rows, labels in loader:
            with runner.accumulate(model):
                runner.backward(F.cross_entropy(model(rows), labels))
                optimizer.step()
                optimizer.zero_grad()
    """,
    "optimizer in backward": """
        model = mlp()
        optimizers = {p: torch.optim.SGD([p], lr=0.1) for p in model.parameters()}
        def update(p):
            optimizers[p].step()
            optimizers[p].zero_grad()
        for p in model.parameters():
            p.register_post_accumulate_grad_hook(update)
        for _ in range(5):
            model(x).sum().backward()
    """,
    "gradient caching in a library, from a hook": loop(
        """
        with torch.no_grad():
            vectors = model(x)
        loss = F.cross_entropy(vectors.requires_grad_() @ vectors.T, torch.arange(6))
        loss.backward()
        slope, loss = gradient_of(vectors), loss.detach().requires_grad_()
        loss.register_hook(torch.enable_grad()(lambda _: model(x).backward(slope)))
        """,
        "model, gradient_of = mlp(), eval('lambda tensor: tensor.grad', {'__name__': 'library'})",
    ),
    "gradient caching": """
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(5):
            with torch.no_grad():
                vectors = model(x)
            vectors.requires_grad_()
            F.cross_entropy(vectors @ vectors.T, torch.arange(6)).backward()
            for rows, slope in zip(x.split(3), vectors.grad.split(3)):
                model(rows).backward(slope)
            optimizer.step()
            optimizer.zero_grad()
    """,
    "an epoch that returns its logged loss, and a progress bar": """
        from tqdm import tqdm
        def epoch(model, rows, optimizer, best):
            total, bar = 0, tqdm(rows, disable=True)
            for batch in bar:
                loss = model(batch).sigmoid().mean() + 1e-8
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item()
                bar.set_postfix(loss=loss.item())
            return min(total, best)
        model, best = mlp(), 9
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            best = epoch(model, [x, x], optimizer, best)
    """,
    "a graph that is drawn or exported first": loop(
        "loss = model(ids).sum()",
        """
        model = nn.Sequential(nn.Embedding(20, 4), mlp())
        torch.jit.trace(model, ids)
        torch.export.export(model, (ids,))
        """,
    ),
    "a step that raises once": """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(5):
            optimizer.zero_grad()
            try:
                optimizer.step(lambda: (model(x).sum() * (1 / step)).backward())
            except ZeroDivisionError:
                pass
    """,
    "a trial before the optimizer is made": loop(
        "loss = model(x).sum()",
        "model = mlp()\nmodel(x).sum().backward()\nmodel[0].requires_grad_(False)",
        "model[2].parameters()",
    ),
    "gradients that are handed over from a copy": """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(5):
            learner = copy.deepcopy(model)
            learner(x).square().sum().backward()
            for ours, theirs in zip(model.parameters(), learner.parameters()):
                ours.grad = theirs.grad.clone()
            optimizer.step()
    """,
}

DOUBTFUL = {
    "a margin that is met": (
        "all zero",
        loop("out = model(x)\nloss = F.triplet_margin_loss(out[:3], out[:3], out[3:], margin=1e-3)"),
    ),
    "a teacher and no optimizer": (
        "parameters of teacher: detach()",
        "model, teacher = mlp(), mlp()\nF.mse_loss(model(x), teacher(x).detach()).backward()",
    ),
    "an unused pooler": (
        "does not depend on model.pooler",
        loop("loss = model(ids).last_hidden_state[:, 0, 0].sum()", "model = tiny.classifier('bert').bert"),
    ),
    "a judge that is not frozen": (
        "no optimizer holds",
        loop("loss = judge(model(x)).mean()", "model, judge = mlp(), mlp(3, 1).eval()"),
    ),
    "an input that is optimised through a model that is not frozen": (
        "no optimizer holds",
        loop("loss = model(rows).sum()", "model, rows = mlp(), x.requires_grad_()", "[rows]"),
    ),
    **{
        f"a moving average inside the model, by {way}": (
            "parameters of model.1, which this line sets",
            loop(
                f"""
            with torch.no_grad():
                for old, new in zip(model[1].parameters(), model[0].parameters()):
                    {update}
            loss = F.mse_loss(model[0](x), model[1](x).detach())
            """,
                "model = nn.ModuleList([mlp(), mlp()])",
            ),
        )
        for way, update in [("lerp_", "old.lerp_(new, 0.1)"), (".data", "old.data.mul_(0.9).add_(0.1 * new.data)")]
    },
    "a term without a graph": (
        "trains nothing: item()",
        loop("out = model(x)\npenalty = out.square().mean().item()\nloss = F.cross_entropy(out, y) + 0.1 * penalty"),
    ),
    "REINFORCE before its first reward": (
        "all zero",
        loop("""
            policy = torch.distributions.Categorical(logits=model(x))
            actions = policy.sample()
            loss = -(policy.log_prob(actions) * torch.tensor([float(a == 7) for a in actions.tolist()])).mean()
        """),
    ),
    "no step": (
        "never stepped",
        "model = mlp()\noptimizer = torch.optim.Adam(model.parameters())\nmodel(x).sum().backward()",
    ),
    "inference alone": ("No backward pass ran", "with torch.no_grad():\n    print(mlp()(x).argmax(1).tolist())"),
    "a hinge that is met": (
        "all zero",
        loop(
            "loss = model(x).square().mean() + F.relu(spare(x) - 100).sum()",
            "model, spare = mlp(), nn.Linear(4, 1)",
            "[*model.parameters(), *spare.parameters()]",
        ),
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_script_gets_neither_failure_nor_warning(name, tmp_path):
    result = trace(tmp_path, SOUND[name])
    assert [finding.level for finding in result.findings] == ["pass"], result.findings
    assert result.stopped and result.steps >= 3


@pytest.mark.parametrize("name", DOUBTFUL)
def test_what_may_be_meant_gets_a_warning_and_no_failure(name, tmp_path):
    words, code = DOUBTFUL[name]
    result = trace(tmp_path, code)
    assert not result.failed and result.findings[0].level == "warn", result.findings
    assert words in result.findings[0].message
