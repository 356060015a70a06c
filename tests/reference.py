"""The paper's equations and docs/format.md, in float64 numpy, one row and one head at a time.

It shares no code with the network or the exporter.
"""

import numpy as np


def layer_norm(z):
    return (z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + 1e-5)


def softmax(scores):
    shares = np.exp(scores - scores.max())
    return shares / shares.sum()


def under(prefix, tensors):
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def linear(x, tensors, name):
    return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)


def embed(card, shared, tensors, numbers, codes):
    def equation_3(feature, x):
        w1, b1, w2, b2 = tensors["gated"][:, feature]
        return np.tanh(x * w1 + b1) * (x * w2 + b2)

    tokens, is_looked_up = [], card["architecture"]["lookup"]
    for i, x in enumerate(numbers):
        knots, values = np.unique(shared["number_knots"][i]), shared["number_values"][i]

        def at_x(entries, x=x, knots=knots):
            return entries[-1] if np.isnan(x) else np.interp(x, knots, entries[: len(knots)])

        if is_looked_up:
            table = equation_3(i, values[:, None]) + tensors["number_offsets"][i]
            tokens.append([at_x(dimension) for dimension in table.T])
        else:
            tokens.append(equation_3(i, at_x(values)))
    start = 0
    categories = [column for column in card["schema"]["columns"] if column["kind"] == "category"]
    for column, code in zip(categories, codes, strict=True):
        token = equation_3(len(tokens), tensors["category_values"][start + code])
        if is_looked_up:
            token += tensors["category_offsets"][int(tensors["category_rows"][start + code])]
        tokens.append(token)
        start += 2 + len(column["levels"])
    return np.array(tokens)[list(card["order"])]


def diam(x, tensors, n_heads):
    queries, keys, values = (
        np.split(linear(x, tensors, n), n_heads, 1) for n in ("query", "key", "value")
    )
    heads = [
        [softmax(k[: i + 1] @ q[i] / np.sqrt(q.shape[1])) @ v[: i + 1] for i in range(len(x))]
        for q, k, v in zip(queries, keys, values, strict=True)
    ]
    return np.hstack(heads)


def logits(card, shared, tensors, numbers, codes):
    network = card["architecture"]
    z = embed(card, shared, under("embedding.", tensors), numbers, codes)
    z, trailing = np.split(z, [network.get("n_leading", len(z))])
    for i in range(network["n_layers"]):
        z = z + diam(layer_norm(z), under(f"layers.{i}.diam.", tensors), network["n_heads"])
        x, aium = layer_norm(z), under(f"layers.{i}.aium.", tensors)
        z = z + np.tanh(linear(x, aium, "gate")) * linear(x, aium, "update")
    head, z = under("head.", tensors), np.vstack([z, trailing])
    x = z.T if network["head"] == "paper" else (head["pools"] * z).sum(1).ravel() / np.sqrt(len(z))
    hidden = linear(x, head, "hidden") if network.get("hidden_layer", True) else x
    for i in range(network.get("n_blocks", 0)):
        inner = linear(layer_norm(hidden), head, f"blocks.{i}.inner")
        hidden = hidden + linear(inner / (1 + np.exp(-inner)), head, f"blocks.{i}.outer")
    hidden = np.where(hidden > 0, hidden, hidden * head["slope"]).T
    found = (hidden @ head["output.weight"].T).ravel() + head["output.bias"]
    return found + ramps(card, shared, under("ramps.", tensors), numbers, hidden)


def numbers_where(card, holds):
    columns = [c for c in card["schema"]["columns"] if c["kind"] != "category"]
    features = [column for column in columns for _ in column["parts"] or [0]]
    return [i for i, column in enumerate(features) if holds(column)]


def ramps(card, shared, tensors, numbers, hidden):
    if not tensors:
        return 0
    sums = linear(hidden, tensors, "shift")
    for i, table in zip(
        numbers_where(card, lambda c: c["direction"]), tensors["table"], strict=True
    ):
        knots, x = np.unique(shared["number_knots"][i]), numbers[i]
        sums += (
            table[-1] if np.isnan(x) else [np.interp(x, knots, h[: len(knots)]) for h in table.T]
        )
    bent = [max(value, 0) if h % 2 == 0 else min(value, 0) for h, value in enumerate(sums)]
    return bent * abs(linear(hidden, tensors, "scale")) @ abs(tensors["weight"])


def linear_path(card, numbers):
    total, place = 0.0, 0
    for column in (c for c in card["schema"]["columns"] if c["kind"] != "category"):
        if column.get("slope") and not np.isnan(numbers[place]):
            total += column["slope"] * min(max(numbers[place], -1e18), 1e18)
        place += len(column["parts"]) or 1
    return total


def one_of_several(target, logit, mean):
    if target["task"] == "binary":
        return 1 / (1 + np.exp(-logit))
    return np.exp(logit + mean) if target["kind"] == "rate" else logit * target["scale"] + mean


def predict(card, tensors, numbers, codes):
    """Probabilities or values for encoded rows, from `model.json` and the stored tensors."""
    tensors = {name: tensor.astype(np.float64) for name, tensor in tensors.items()}
    members = [under(f"members.{i}.", tensors) for i in range(card["architecture"]["n_members"])]
    target, results = card["schema"]["target"], []
    for row in zip(numbers.astype(np.float64), codes, strict=True):
        mean = np.mean([logits(card, tensors, member, *row) for member in members], axis=0)
        mean /= tensors["temperature"]
        path = linear_path(card, row[0])
        if "targets" in target:
            columns = zip(target["targets"], mean, tensors["target_mean"], strict=True)
            results.append([one_of_several(*column) for column in columns])
        elif target.get("loss") in ("poisson", "gamma", "tweedie"):
            exposure = row[0][numbers_where(card, lambda c: c["kind"] == "exposure")].prod()
            results.append(np.exp(mean + path + tensors["target_mean"]) * exposure)
        elif target["task"] == "regression":
            values = np.maximum.accumulate(mean * target["scale"] + path + tensors["target_mean"])
            results.append(values.clip(0) if target.get("is_never_negative") else values)
        else:
            results.append(
                softmax(np.array([0, *mean + path]) if target["task"] == "binary" else mean)
            )
    return np.array(results)
