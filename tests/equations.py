"""The paper's equations in plain NumPy, one sentence at a time, with no padding or packing."""

import numpy as np

from tfc_jax.data.tokens import PLAIN


def weights(param):
    return np.asarray(param[...], np.float64)


def dense(layer, x):
    return x @ weights(layer.kernel) + (weights(layer.bias) if layer.use_bias else 0)


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def convolve(conv, x):  # 7
    padded = np.pad(x, ((1, 1), (0, 0)))
    return np.array([dense(conv.window, padded[t : t + 3].ravel()) for t in range(len(x))])


def context(cnn, words, sentence):  # 5, 6
    to_head, to_tail = (
        sentence[:, 2:].clip(-cnn.max_distance, cnn.max_distance) + cnn.max_distance
    ).T
    x = np.hstack(
        [words, weights(cnn.to_head.embedding)[to_head], weights(cnn.to_tail.embedding)[to_tail]]
    )
    return relu(convolve(cnn.conv, x))


def align(x, other):  # 8 to 10
    return np.array([softmax(other @ token) @ other for token in x])


def lstm(layer, x):
    hidden, cell, outputs = np.zeros(layer.units), np.zeros(layer.units), []
    for token in x:
        i, f, g, o = np.split(np.r_[token, hidden] @ weights(layer.kernel) + weights(layer.bias), 4)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
        outputs.append(hidden)
    return np.array(outputs)


def aggregate(matching, x, other):  # 11, 12
    aligned = align(x, other)
    w1 = np.vstack([weights(matching.own.kernel), weights(matching.matched.kernel)])
    fused = relu(
        np.hstack([x, aligned, abs(aligned - x), aligned * x]) @ w1 + weights(matching.matched.bias)
    )
    states = np.hstack([lstm(matching.forward, fused), lstm(matching.backward, fused[::-1])[::-1]])
    return np.r_[states.max(axis=0), states.mean(axis=0)]


def prototype(query, support):  # 14, 15
    return softmax(support @ query / np.sqrt(len(query))) @ support


def task_embedding(module, queries, prototypes):  # 16
    nearest_first = np.argsort(np.linalg.norm(queries - prototypes, axis=1))
    return convolve(module.conv, prototypes[nearest_first]).max(axis=0)


def compose(composition, queries, prototypes):
    if composition.mode == "none":
        return queries, prototypes
    o = task_embedding(composition.task_embedding, queries, prototypes)

    def one(x):
        if composition.mode == "concat":
            return np.r_[x, o]
        projected = relu(dense(composition.project, x))
        if composition.mode == "gate":
            return sigmoid(o) * projected  # 17 to 19
        g = sigmoid(dense(composition.gate, np.r_[projected, o]))  # 22, 23
        return g * projected + (1 - g) * relu(o)  # 20, 21

    return np.array([one(q) for q in queries]), np.array([one(c) for c in prototypes])


def class_score(matching, query, prototype):  # 24
    return relu(np.r_[prototype, query] @ weights(matching.hidden)) @ weights(matching.output)


def logits(model, query, classes):
    """One query's logits, from its token states and those of each class's sentences."""
    queries, prototypes = [], []
    for sentences in classes:
        queries.append(aggregate(model.matching, query, np.vstack(sentences)))
        support = np.array([aggregate(model.matching, sentence, query) for sentence in sentences])
        prototypes.append(prototype(queries[-1], support))
    composed = compose(model.composition, np.array(queries), np.array(prototypes))
    return np.array(
        [class_score(model.class_matching, q, c) for q, c in zip(*composed, strict=True)]
    )


def cross_entropy(logits, labels):  # 3, 4
    return -np.mean(
        [np.log(softmax(row)[label]) for row, label in zip(logits, labels, strict=True)]
    )


def marker_vector(words, sentence):
    entities = [words[(sentence[:, n] == 0) & (sentence[:, 1] != PLAIN)] for n in (2, 3)]
    vector = np.hstack([*(entity.mean(axis=0) for entity in entities), words[0]])
    return vector / np.linalg.norm(vector)


def contrastive(vectors, labels):
    losses = []
    for number, vector in enumerate(vectors):
        probabilities = softmax(12 * np.delete(vectors, number, axis=0) @ vector)
        losses.append(-np.log(probabilities[np.delete(labels, number) == labels[number]]).mean())
    return np.mean(losses)
