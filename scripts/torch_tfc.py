"""The TFC model (Mode 2) in PyTorch, as the benchmark's peer.

It is written as a PyTorch user would write it: transformers' BERT with fused attention, and the
native packed LSTM. It copies a JAX model's weights, so that both give the same answers.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tfc_jax.data.tokens import Sentence
from tfc_jax.models.tfc import Tfc


def tensor(value: object) -> Tensor:
    return torch.tensor(np.asarray(value[...], np.float32))


def linear(kernel: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(*kernel.shape, bias=bias is not None)
    layer.weight.data = kernel.T.contiguous()
    if bias is not None:
        layer.bias.data = bias
    return layer


def conv(window: object) -> nn.Conv1d:
    kernel = tensor(window.kernel).unflatten(0, (3, -1))
    layer = nn.Conv1d(*kernel.shape[1:], 3, padding=1)
    layer.weight.data, layer.bias.data = kernel.permute(2, 1, 0).contiguous(), tensor(window.bias)
    return layer


class Lora(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = linear(torch.zeros(rank, base.out_features))

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.up(self.down(x))


def add_lora(layers: nn.Module, rank: int) -> None:
    for parent in list(layers.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Lora(child, rank))


def in_bfloat16(model: nn.Module) -> nn.Module:
    """Stores frozen linear layers in bfloat16, which autocast would convert at every use."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
            layer.bfloat16()
    return model


class States(NamedTuple):
    padded: Tensor  # [sentences, width, filters]
    lengths: np.ndarray

    def of(self, numbers: np.ndarray) -> tuple[Tensor, Tensor]:
        """These sentences' states, padded to their longest, and which of them are real."""
        lengths, device = self.lengths[numbers], self.padded.device
        real = torch.tensor(np.arange(lengths.max()) < lengths[..., None], device=device)
        return self.padded[torch.tensor(numbers, device=device), : lengths.max()], real


class TorchTfc(nn.Module):
    def __init__(self, bert: nn.Module, source: Tfc, lora_rank: int) -> None:
        """With `lora_rank` 0, every weight trains and inference has no adapter to pay for."""
        super().__init__()
        self.bert = copy.deepcopy(bert).requires_grad_(not lora_rank)
        layers, self.frozen_layers = self.bert.encoder.layer, source.embedder.frozen_layers
        del layers[len(source.embedder.layers) :]
        if lora_rank:
            add_lora(layers[self.frozen_layers :], lora_rank)
        cnn, matching, composition = source.cnn, source.matching, source.composition
        self.roles, self.to_head, self.to_tail = (
            nn.Embedding.from_pretrained(tensor(table), freeze=False)
            for table in (source.embedder.roles, cnn.to_head.embedding, cnn.to_tail.embedding)
        )
        self.max_distance = cnn.max_distance
        self.dropout = nn.Dropout(source.dropout.rate)
        self.conv = conv(cnn.conv.window)
        kernels = [tensor(matching.own.kernel), tensor(matching.matched.kernel)]
        self.fuse = linear(torch.cat(kernels), tensor(matching.matched.bias))
        units = matching.forward.units
        self.lstm = nn.LSTM(self.fuse.out_features, units, batch_first=True, bidirectional=True)
        weights = {}
        for suffix, lstm in (("l0", matching.forward), ("l0_reverse", matching.backward)):
            weights[f"weight_ih_{suffix}"], weights[f"weight_hh_{suffix}"] = tensor(
                lstm.kernel
            ).T.split([self.fuse.out_features, units], 1)
            weights[f"bias_ih_{suffix}"] = tensor(lstm.bias)
            weights[f"bias_hh_{suffix}"] = torch.zeros(4 * units)
        self.lstm.load_state_dict(weights)
        self.task = conv(composition.task_embedding.conv.window)
        self.project = linear(tensor(composition.project.kernel))
        self.gate = linear(tensor(composition.gate.kernel), tensor(composition.gate.bias))
        self.hidden = linear(tensor(source.class_matching.hidden))
        self.output = linear(tensor(source.class_matching.output)[:, None])

    def contextualise(self, ids: Tensor, roles: Tensor, real: Tensor) -> Tensor:
        words, roles = self.bert.embeddings.word_embeddings(ids), self.roles(roles)
        x = self.bert.embeddings(inputs_embeds=words if self.frozen_layers else words + roles)
        for depth, layer in enumerate(self.bert.encoder.layer):
            x = layer(x + roles if 0 < depth == self.frozen_layers else x, real[:, None, None])
        return x

    def encode(self, sentences: Sequence[Sentence], pad_to: int = 0) -> States:
        """Each sentence's token states, from one batch padded to its longest or to `pad_to`."""
        device = self.conv.weight.device
        lengths = np.array([len(sentence) for sentence in sentences])
        padded = np.zeros((len(sentences), max(pad_to, *lengths), 4), np.int32)
        real = np.arange(padded.shape[1]) < lengths[:, None]
        padded[real] = np.concatenate(sentences)
        ids, roles, *distances = torch.tensor(padded, device=device).unbind(-1)
        real = torch.tensor(real, device=device)
        words = self.contextualise(ids, roles, real)
        to_head, to_tail = (
            d.clamp(-self.max_distance, self.max_distance) + self.max_distance for d in distances
        )
        x = torch.cat([self.dropout(words), self.to_head(to_head), self.to_tail(to_tail)], -1)
        return States(self.conv((x * real[..., None]).mT).mT.relu().float(), lengths)

    def encode_sorted(self, sentences: Sequence[Sentence], batch_size: int) -> States:
        """The same, in batches of similar length."""
        lengths = np.array([len(sentence) for sentence in sentences])
        order, parts = np.argsort(lengths), []
        for start in range(0, len(order), batch_size):
            x = self.encode([sentences[n] for n in order[start : start + batch_size]]).padded
            parts.append(nn.functional.pad(x, (0, 0, 0, lengths.max() - x.shape[1])))
        return States(torch.cat(parts)[np.argsort(order)], lengths)

    def score(self, states: States, support: np.ndarray, query: np.ndarray) -> Tensor:
        """Logits [episodes, queries, ways] from [episodes, ways, shots] and [episodes, queries]."""
        s, s_real = states.of(support)  # [E, N, K, T, C]
        q, q_real = states.of(query)  # [E, Q, U, C]
        scores = torch.einsum("equc,enktc->eqnukt", q, s)
        to_support = (
            scores.masked_fill(~s_real[:, None, :, None], -torch.inf).flatten(-2).softmax(-1)
        )
        to_query = scores.masked_fill(~q_real[:, :, None, :, None, None], -torch.inf).softmax(3)
        q_aligned = torch.einsum("eqnum,enmc->eqnuc", to_support, s.flatten(2, 3))
        s_aligned = torch.einsum("eqnukt,equc->eqnktc", to_query, q)
        queries = self._aggregate(q[:, :, None], q_aligned, q_real[:, :, None])
        supports = self._aggregate(s[:, None], s_aligned, s_real[:, None])

        weights = (supports @ queries[..., None] / queries.shape[-1] ** 0.5).softmax(-2)
        prototypes = (weights * supports).sum(-2)
        order = (queries - prototypes).square().sum(-1).argsort(-1)
        ordered = prototypes.take_along_dim(order[..., None], -2).flatten(0, 1)
        task = self.task(ordered.mT).amax(-1).view(*query.shape, 1, -1)
        x = self.project(torch.stack([prototypes, queries])).relu()
        gate = self.gate(torch.cat([x, task.expand_as(x)], -1)).sigmoid()
        pairs = torch.cat((gate * x + (1 - gate) * task.relu()).unbind(), -1)
        return self.output(self.hidden(pairs).relu())[..., 0]

    def _aggregate(self, own: Tensor, aligned: Tensor, real: Tensor) -> Tensor:
        real = real.expand(aligned.shape[:-1]).flatten(0, -2)
        lengths = real.sum(-1)
        both = torch.cat([own.expand_as(aligned), aligned], -1).flatten(0, -3)
        packed = pack_padded_sequence(both, lengths.cpu(), batch_first=True, enforce_sorted=False)
        own, other = packed.data.chunk(2, -1)
        x = self.fuse(torch.cat([own, other, (other - own).abs(), other * own], -1)).relu()
        x, _ = pad_packed_sequence(
            self.lstm(packed._replace(data=self.dropout(x)))[0], batch_first=True
        )
        largest = x.masked_fill(~real[:, : x.shape[1], None], -torch.inf).amax(1)
        return torch.cat([largest, x.sum(1) / lengths[:, None]], -1).unflatten(
            0, aligned.shape[:-2]
        )
