"""The same DQN in fastrl and in Stable-Baselines3."""

import fastrl

SB3_DEFAULTS = {
    "learning_rate": 1e-4,
    "batch_size": 32,
    "buffer_size": 1_000_000,
    "learning_starts": 100,
    "train_freq": 4,
    "gradient_steps": 1,
    "target_update_interval": 10_000,
    "max_grad_norm": 10,
    "n_steps": 1,
}
RL_ZOO = SB3_DEFAULTS | {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "train_freq": 256,
    "gradient_steps": 128,
    "target_update_interval": 10,
}
FOR_SCREENS = SB3_DEFAULTS | {"buffer_size": 10_000, "target_update_interval": 1000}
# The settings, the hidden layers, and the share of the run over which ε falls to its final value.
SMALL, LARGE = (SB3_DEFAULTS, [64, 64], 0.1, 0.05), (RL_ZOO, [256, 256], 0.16, 0.04)
SCREENS = FOR_SCREENS, None, 0.1, 0.01


def fastrl_agent(env, steps, recipe, device, seed, **options):
    settings, hidden, share, final = recipe
    return fastrl.DQN(
        env,
        hidden=None if "network" in options else hidden,
        epsilon=fastrl.Linear(1, final, round(share * steps)),
        loss="huber",
        layer_norm=False,
        dueling=False,
        device=device,
        seed=seed,
        **settings,
        **options,
    )


def sb3_model(env, recipe, device, seed):
    from stable_baselines3 import DQN

    settings, hidden, share, final = recipe
    return DQN(
        "CnnPolicy" if hidden is None else "MlpPolicy",
        env,
        exploration_fraction=share,
        exploration_final_eps=final,
        policy_kwargs={"net_arch": hidden},
        device=device,
        seed=seed,
        **settings,
    )


def rejax_run(steps, recipe):
    """A compiled function that trains Rejax's DQN on its CartPole, and returns its counts.

    It updates once for each step of all its envs, so it gets `train_freq` of them.
    """
    import jax
    from rejax import DQN

    settings, _, share, final = recipe  # Its network is always 64×64.
    algorithm = DQN.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "relu"},
        num_envs=settings["train_freq"],
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        buffer_size=min(steps, settings["buffer_size"]),  # A larger one only slows it down.
        fill_buffer=settings["learning_starts"] - 1,
        target_update_freq=settings["target_update_interval"],
        polyak=0.0,
        ddqn=False,
        eps_end=final,
        exploration_fraction=share,
        **{name: settings[name] for name in ("learning_rate", "batch_size", "max_grad_norm")},
    ).replace(eval_callback=lambda *_: 0)

    @jax.jit
    def train(key):
        state, _ = algorithm.train(key)
        return state.global_step, state.q_ts.step, state.q_ts.params  # or it would skip the work

    return lambda: [int(x) for x in jax.block_until_ready(train(jax.random.PRNGKey(0)))[:2]]
