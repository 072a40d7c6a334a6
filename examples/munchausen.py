"""Munchausen DQN (Vieillard, Pietquin and Geist 2020), as a function for DQN's `target`."""

import torch

import fastrl

TEMPERATURE, SHARE = 0.03, 0.9


def munchausen(batch, network, target_network):
    """Add the action's scaled log-probability to the reward, and bootstrap from a soft maximum."""
    log_policy = torch.log_softmax(target_network(batch.obs) / TEMPERATURE, dim=1)
    bonus = (TEMPERATURE * log_policy.gather(1, batch.actions[:, None])[:, 0]).clamp(min=-1)
    q_next = target_network(batch.next_obs).masked_fill(~batch.next_valid, -torch.inf)
    soft_value = TEMPERATURE * torch.logsumexp(q_next / TEMPERATURE, dim=1)
    return batch.rewards + SHARE * bonus + batch.discounts * soft_value


if __name__ == "__main__":
    agent = fastrl.DQN("Acrobot-v1", target=munchausen, seed=0)
    agent.learn(steps=50_000)
    print(agent.evaluate(episodes=100).mean())
