"""The rules of DeepSarsa and DeepTD, as docs/neural-sarsa.md states them, in plain torch."""

import copy
import math

import numpy as np
import torch


class PlainSarsa:
    """Of the agent it takes the settings and the first weights. `learn` needs the next action."""

    def __init__(self, agent, evaluates=False):
        self.network = self.learner = copy.deepcopy(agent.network).cpu()
        self.lam, self.alpha, self.most = agent.lam, agent.alpha, agent.max_grad_norm
        self.evaluates, self.waits = evaluates, not getattr(agent, "resample_next_action", True)
        if evaluates and agent.alpha is None:  # `network` is then the average of `learner`.
            self.learner = copy.deepcopy(self.network)
        self.parameters = list(self.learner.parameters())
        self.sizes = [parameter.numel() for parameter in self.parameters]
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}.get(agent.optimizer)
        self.optimizer = kind and kind(self.parameters, agent.alpha)
        self.scales = hasattr(self.network, "totals")
        self.trace, self.squares = torch.zeros(sum(self.sizes)), torch.zeros(sum(self.sizes))
        self.updates = self.mean_norm = self.decay = self.discounted = self.largest = 0
        self.mean = self.variance = self.farthest = 0
        self.unit = 1.0

    def rescale(self, obs, next_obs, reward, discount):
        offset, n = obs.astype(float) - self.mean, self.updates + 1
        self.mean = self.mean + offset / n
        self.variance = (1 - 1 / n) * (self.variance + offset**2 / n)
        distance = np.maximum(abs(obs - self.mean), abs(next_obs - self.mean))
        self.farthest = np.maximum(self.farthest, distance)
        spread = np.maximum(np.sqrt(self.variance), self.farthest / 4)
        rows = self.mean, np.where(spread > 0, spread, 1), np.sqrt(self.variance), self.farthest
        self.discounted = self.discounted * discount + reward
        before, had_reward = self.unit, self.largest > 0
        self.largest = max(self.largest, abs(self.discounted))
        self.unit = self.largest / (1 if self.evaluates else 10) or 1.0
        for network in {self.network, self.learner}:
            network.inputs.copy_(torch.from_numpy(np.array(rows)))
            network.totals.copy_(torch.tensor([self.unit, network.totals[1], self.largest, n]))
            if had_reward and self.unit != before:
                for parameter in network.head.parameters():
                    parameter.data *= before / self.unit

    def learn(self, obs, action, next_action, reward, next_obs, terminated, ended, discount):
        if self.scales:
            self.rescale(obs, obs if terminated else next_obs, reward, discount)
        with torch.no_grad():
            ahead = (
                0 if terminated else self.learner(torch.from_numpy(next_obs)[None])[0, next_action]
            )
        value = self.learner(torch.from_numpy(obs)[None])[0, action]
        error = reward + discount * float(ahead) - value.item()
        self.loss = error**2 / 2
        if self.optimizer and not self.lam:
            self.optimizer.zero_grad()
            (-error * value).backward()
        else:
            slopes = torch.autograd.grad(value / self.unit, self.parameters)
            gradient = torch.cat([slope.reshape(-1) for slope in slopes])
            self.trace.mul_(self.decay).add_(gradient)
        if self.optimizer:
            for parameter, part in self.parts(-error * self.trace) if self.lam else ():
                parameter.grad = part
            if self.most:
                torch.nn.utils.clip_grad_norm_(self.parameters, self.most)
            self.optimizer.step()
        else:  # A step that awaits the next action is made one transition later.
            self.step(gradient, error / self.unit, self.updates + (self.waits and not ended))
        self.updates, self.decay = self.updates + 1, 0 if ended else discount * self.lam
        self.discounted *= not ended

    def parts(self, flat):
        pairs = zip(self.parameters, flat.split(self.sizes), strict=True)
        return [(parameter, part.view(parameter.shape)) for parameter, part in pairs]

    @torch.no_grad()
    def step(self, gradient, error, steps):
        alpha = self.alpha or max(0.25 / (1 + steps / 100_000), 0.02)
        if self.alpha is None and self.evaluates:
            alpha = 0.2 / (1 + steps / 1000) ** 0.75
        if self.updates % 16 == 0:
            self.squares.lerp_(gradient**2, 1 / min(self.updates // 16 + 1, 100))
            damping = 0.003 * self.squares.mean()
            self.shares = (damping / (self.squares + damping)).sqrt()
        direction = self.shares * self.trace
        norm, trace = float(gradient @ (self.shares * gradient)), float(self.trace @ direction)
        self.mean_norm += (norm - self.mean_norm) / min(self.updates + 1, 1000)
        factor = alpha * error / max(self.mean_norm, alpha * math.sqrt(norm * trace))
        if self.most:
            factor *= min(1, self.most / (abs(error) * float(self.trace.norm()) + 1e-6))
        for parameter, part in self.parts(direction):
            parameter.add_(part, alpha=factor)
        if self.network is not self.learner:
            for average, parameter in zip(self.network.parameters(), self.parameters, strict=True):
                average.lerp_(parameter, max(1 / (1 + steps / 5), 1e-5))
