"""Whole runs of PQN beside those of Rejax, with the same settings.

What must agree is the number of steps and of updates. Each side has its own random numbers.
"""

import fastrl

from .harness import Contender, Target, rival
from .test_deep import Run

N_ENVS, STEPS_PER_ENV, MINIBATCHES, EPOCHS = 32, 64, 16, 4
ROLLOUT = N_ENVS * STEPS_PER_ENV
RATE, LAM, MOST_NORM, FINAL_EPSILON = 1e-3, 0.65, 10.0, 0.05


def ours(steps):
    def build():
        return fastrl.PQN(
            "CartPole-v1",
            n_envs=N_ENVS,
            rollout_size=ROLLOUT,
            batch_size=ROLLOUT // MINIBATCHES,
            epochs=EPOCHS,
            lam=LAM,
            learning_rate=RATE,
            max_grad_norm=MOST_NORM,
            epsilon=fastrl.Linear(1, FINAL_EPSILON, steps // 10),
            device="cpu",
            seed=0,
        )

    def learn(agent):
        agent.learn(steps=steps, progress=False)
        return agent.steps, agent.updates

    return Contender("fastrl", Run(build, learn, "cpu"), steps)


def rejax_pqn(steps):
    """Its network is always 64×64 with LayerNorm, as ours is by default."""
    from rejax import PQN

    return PQN.create(
        env="CartPole-v1",
        num_envs=N_ENVS,
        num_steps=STEPS_PER_ENV,
        num_minibatches=MINIBATCHES,
        num_epochs=EPOCHS,
        td_lambda=LAM,
        learning_rate=RATE,
        max_grad_norm=MOST_NORM,
        eps_end=FINAL_EPSILON,
        exploration_fraction=0.1,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: 0)


def rejax_run(steps):
    import jax

    algorithm = rejax_pqn(steps)

    @jax.jit
    def train(key):
        state, _ = algorithm.train(key)
        return state.global_step, state.q_ts.step, state.q_ts.params  # or it would skip the work

    return lambda: [int(x) for x in jax.block_until_ready(train(jax.random.PRNGKey(0)))[:2]]


def test_cartpole(race, quick):
    """Run it under `taskset -c 0` to hold Rejax to one core as well."""
    steps = ROLLOUT * (1 if quick else 100)
    jitted = rival("Rejax", "rejax", lambda: rejax_run(steps), work=steps)
    race("N4 PQN steps, id", ours(steps), Target([jitted], 2), rounds=5)
