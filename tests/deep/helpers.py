import copy
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn import functional

import fastrl

BRISK = {"learning_starts": 20, "batch_size": 8, "buffer_size": 200, "target_update_interval": 30}
PLAIN = {"layer_norm": False, "dueling": False}


def weights(module):
    return np.concatenate([t.cpu().numpy().ravel() for t in module.state_dict().values()])


def learnt(module):
    """`weights` without the scales, in which an agent also records what it has seen."""
    named = module.state_dict().items()
    kept = (t for name, t in named if not name.endswith(("inputs", "totals")))
    return np.concatenate([t.cpu().numpy().ravel() for t in kept])


def assert_same_bits(agent, other):
    assert (agent.steps, agent.updates) == (other.steps, other.updates)
    assert agent.updates > 0
    assert agent.loss == other.loss
    np.testing.assert_array_equal(weights(agent.network), weights(other.network))


def seeded_module(build, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return build()


def own_module(*middle, n_inputs=3, n_outputs=4):
    return seeded_module(
        lambda: nn.Sequential(nn.Linear(n_inputs, 16), *middle, nn.Tanh(), nn.Linear(16, n_outputs))
    )


@dataclass
class Row:
    obs: np.ndarray
    action: int
    reward: float
    next_obs: np.ndarray
    terminated: bool
    truncated: bool
    next_valid: np.ndarray | None
    duration: float

    def show(self, agent, **extras):
        *transition, valid, duration = vars(self).values()
        agent.observe(*transition, next_valid=valid, duration=duration, **extras)


def random_rows(n, shape=(3,), dtype=np.float32, masks=False, durations=False, seed=0):
    """Episodes of four actions, with rewards on both sides of the Huber loss's bend."""
    rng, rows = np.random.default_rng(seed), []

    def draw():
        return (
            rng.integers(256, size=shape) if dtype == np.uint8 else rng.normal(size=shape)
        ).astype(dtype)

    obs = draw()
    for i in range(n):
        terminated, truncated = (rng.random(2) < 0.1).tolist()
        valid = (rng.random(4) < 0.4) | (np.arange(4) == i % 4) if masks and i % 7 else None
        duration = float(rng.choice([0, 0.5, 1, 3])) if durations and i > 2 else 1.0
        outcome = float(2 * rng.normal()), draw(), terminated, truncated, valid, duration
        rows.append(Row(obs, int(rng.integers(4)), *outcome))
        if i and rows[-2].next_valid is not None:
            rows[-2].next_valid[rows[-1].action] = True
        obs = draw() if terminated or truncated else rows[-1].next_obs
    return rows


class PlainDQN:
    """DQN with autograd and torch.optim. Of the agent it takes the first weights and the draws."""

    def __init__(self, agent, rows, loss, optimizer, beta):
        self.agent, self.rows, self.beta = agent, rows, beta
        self.sampler = copy.deepcopy(agent.buffer)
        self.network = copy.deepcopy(agent.network).cpu()
        self.target = copy.deepcopy(self.network).eval()
        kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}.get(optimizer, optimizer)
        self.optimizer = kind(self.network.parameters(), lr=1.0)
        self.criterion = functional.smooth_l1_loss if loss == "huber" else functional.mse_loss

    def window(self, index):
        """The return, the discount and the last row."""
        total, discount = 0.0, 1.0
        for row in self.rows[index : index + self.agent.n_steps]:
            total += discount * row.reward
            discount *= self.agent.gamma**row.duration
            if row.terminated or row.truncated:
                break
        return total, 0.0 if row.terminated else discount, row

    def update(self, rate):
        agent = self.agent
        batch = self.sampler.sample(
            agent.batch_size, **{"beta": self.beta} if agent.prioritized else {}
        )
        first = [self.rows[i] for i in batch.indices]
        returns, discounts, last = zip(*map(self.window, batch.indices), strict=True)
        obs = torch.tensor(np.array([row.obs for row in first])).float()
        next_obs = torch.tensor(np.array([row.next_obs for row in last])).float()
        valid = np.array([[True] * 4 if row.next_valid is None else row.next_valid for row in last])
        everyone = range(len(first))
        with torch.no_grad():
            ahead = self.target(next_obs)
            judged = self.network.eval()(next_obs) if agent.double else ahead
            best = torch.where(torch.tensor(valid), judged, -torch.inf).argmax(dim=1)
            targets = torch.tensor(returns) + torch.tensor(discounts) * ahead[everyone, best]
        q = self.network.train()(obs)[everyone, [row.action for row in first]]
        losses = self.criterion(q, targets, reduction="none")
        if agent.prioritized:
            losses = losses * torch.tensor(batch.weights)
            self.sampler.update_priorities(batch.indices, (q - targets).abs().detach() + 1e-6)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.zero_grad()
        losses.mean().backward()
        if agent.max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self.network.parameters(), agent.max_grad_norm)
        self.optimizer.step()
        return losses.mean().item()

    def update_target(self, tau):
        with torch.no_grad():
            for mine, its in zip(self.target.parameters(), self.network.parameters(), strict=True):
                mine.copy_((1 - tau) * mine + tau * its)
            for mine, its in zip(self.target.buffers(), self.network.buffers(), strict=True):
                mine.copy_(its)


def check_against_plain_dqn(
    rounds=12, burst=5, tau=1.0, loss="huber", optimizer="adam", data=None, rtol=1e-4, **options
):
    """The same losses and weights, through target updates and changes of the learning rate."""
    rows = random_rows(150, **data or {})
    spaces = {"obs_shape": rows[0].obs.shape, "obs_dtype": rows[0].obs.dtype, "n_actions": 4}
    idle = {"gradient_steps": 0, "buffer_size": 120, "target_update_interval": 10**6}
    settings = {"batch_size": 16, "device": "cpu", "max_grad_norm": 10} | PLAIN | options
    agent = fastrl.DQN(
        **spaces, **idle, **settings, gamma=0.9, beta=0.7, loss=loss, optimizer=optimizer, seed=0
    )
    for row in rows:
        row.show(agent)
    plain, before = PlainDQN(agent, rows, loss, optimizer, 0.7), learnt(agent.network)
    # Importance weights are relative to the smallest error, which is mostly rounding.
    loss_rtol = 30 * rtol if agent.prioritized else rtol
    for k in range(rounds):
        agent.learning_rate = rate = (1e-2 if optimizer == "sgd" else 1e-3) * (1 + k % 3)
        agent.train(burst)
        losses = [plain.update(rate) for _ in range(burst)]
        np.testing.assert_allclose(agent.loss, losses[-1], rtol=loss_rtol)
        if k % 2:
            agent.update_target(tau)
            plain.update_target(tau)
    moved = abs(learnt(plain.network) - before).max()
    for mine, its in [(agent.network, plain.network), (agent.target_network, plain.target)]:
        np.testing.assert_allclose(learnt(mine), learnt(its), atol=10 * rtol * moved)
    return agent


class Catch(gym.Env):
    """A paddle must get under a falling ball, both known only from pixels."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, zoom=1, colour=False):
        self.zoom, self.colour = zoom, colour
        shape = (5 * zoom, 5 * zoom, 3) if colour else (1, 5 * zoom, 5 * zoom)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def picture(self):
        board = np.zeros((5, 5), np.uint8)
        board[4, self.paddle], board[self.height, self.ball] = 160, 255
        screen = board.repeat(self.zoom, 0).repeat(self.zoom, 1)
        return screen[..., None].repeat(3, 2) if self.colour else screen[None]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.paddle, self.height = self.np_random.integers(5), 2, 0
        return self.picture(), {}

    def step(self, action):
        self.paddle, self.height = min(max(self.paddle + action - 1, 0), 4), self.height + 1
        over = self.height == 4
        return self.picture(), float(over and self.ball == self.paddle), over, False, {}


class Counter(gym.Env):
    """It counts from 0 in one array that it overwrites, and ends at 3 or is truncated at 4."""

    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        assert action in (5, 6)
        self.count += 1
        terminated = bool(self.count[0] == 3 and action == 6)
        return self.count, float(self.count[0]), terminated, bool(self.count[0] == 4), {}
