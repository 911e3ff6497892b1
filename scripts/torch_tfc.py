"""The TFC model (Mode 2) in PyTorch, as the benchmark's peer.

It is written as a PyTorch user would write it: transformers' BERT with fused attention, and the
native packed LSTM. It copies a JAX model's weights, so that both give the same answers.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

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


def _add_roles(layer: nn.Module, inputs: tuple) -> tuple:
    roles = vars(layer).pop("roles")
    return inputs[0] + roles, *inputs[1:]


class TorchTfc(nn.Module):
    def __init__(self, bert: nn.Module, source: Tfc, lora_rank: int) -> None:
        """With `lora_rank` 0, every weight trains and inference has no adapter to pay for."""
        super().__init__()
        self.bert = copy.deepcopy(bert).requires_grad_(not lora_rank)
        layers, self.frozen_layers = self.bert.encoder.layer, source.embedder.frozen_layers
        del layers[len(source.embedder.layers) :]
        if self.frozen_layers:
            layers[self.frozen_layers].register_forward_pre_hook(_add_roles)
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

    def in_bfloat16(self) -> "TorchTfc":
        """Stores frozen linear layers in bfloat16, which autocast would convert at every use."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
                layer.bfloat16()
        return self

    def encode(self, sentences: Sequence[Sentence], pad_to: int = 0) -> list[Tensor]:
        """Each sentence's token states, from one batch padded to its longest or to `pad_to`."""
        device = self.conv.weight.device
        lengths = [len(sentence) for sentence in sentences]
        width = max(pad_to, *lengths)
        padded = np.stack([np.pad(s, ((0, width - len(s)), (0, 0))) for s in sentences])
        ids, roles, *distances = torch.tensor(padded, device=device).unbind(-1)
        real = (torch.arange(width) < torch.tensor(lengths)[:, None]).to(device)
        inputs = self.bert.embeddings.word_embeddings(ids)
        if self.frozen_layers:
            self.bert.encoder.layer[self.frozen_layers].roles = self.roles(roles)
        else:
            inputs = inputs + self.roles(roles)
        words = self.bert(inputs_embeds=inputs, attention_mask=real).last_hidden_state
        to_head, to_tail = (
            d.clamp(-self.max_distance, self.max_distance) + self.max_distance for d in distances
        )
        x = torch.cat([self.dropout(words), self.to_head(to_head), self.to_tail(to_tail)], -1)
        states = self.conv((x * real[..., None]).mT).mT.relu().float()
        return [state[:length] for state, length in zip(states, lengths, strict=True)]

    def encode_sorted(self, sentences: Sequence[Sentence], batch_size: int) -> list[Tensor]:
        """The same, in batches of similar length."""
        order = np.argsort([len(sentence) for sentence in sentences])
        states = []
        for start in range(0, len(order), batch_size):
            states += self.encode([sentences[n] for n in order[start : start + batch_size]])
        return [states[place] for place in np.argsort(order)]

    def score(self, states: Sequence[Tensor], support: np.ndarray, query: np.ndarray) -> Tensor:
        """Logits [episodes, queries, ways] from [episodes, ways, shots] and [episodes, queries]."""
        s, s_real = _padded(states, support)  # [E, N, K, T, C]
        q, q_real = _padded(states, query)  # [E, Q, U, C]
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


def _padded(states: Sequence[Tensor], numbers: np.ndarray) -> tuple[Tensor, Tensor]:
    chosen = [states[number] for number in numbers.ravel()]
    x = pad_sequence(chosen, batch_first=True)
    real = torch.arange(x.shape[1]) < torch.tensor([len(state) for state in chosen])[:, None]
    return x.unflatten(0, numbers.shape), real.to(x.device).unflatten(0, numbers.shape)
