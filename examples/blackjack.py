"""Sutton and Barto's figures 5.1 and 5.2: blackjack's values and best policy, by Monte Carlo."""

import matplotlib.pyplot as plt

import fastrl

GAME = fastrl.envs.blackjack()
STICK_ON_20 = [int(hand.total < 20) for hand in GAME.hands]


def compute(control_millions=50):
    """The values of sticking only on 20 or 21, early and late, and the best action values."""
    predictor = fastrl.MCPrediction(GAME, gamma=1, policy=STICK_ON_20, seed=0)
    predictor.learn(episodes=10_000)
    early = predictor.v
    predictor.learn(episodes=490_000)
    player = fastrl.MonteCarlo(GAME, gamma=1, exploring_starts=True, seed=0)
    for _ in range(control_millions):
        player.learn(episodes=1_000_000)
    return early, predictor.v, player.q


def draw(result):
    early, late, q = result
    figure = plt.figure(figsize=(15, 7.5), layout="constrained")
    panels = {"after 10,000 episodes": early, "after 500,000 episodes": late, "best play": q}
    labels = {"xlabel": "dealer shows", "ylabel": "player's sum"}
    for row, ace in enumerate([True, False]):
        hand = "usable ace" if ace else "no usable ace"
        for column, (name, table) in enumerate(panels.items()):

            def values(cards, table=table, ace=ace):
                return [table[GAME.state(total, dealer, ace)] for dealer, total in cards]

            ax = figure.add_subplot(2, 4, 4 * row + column + 1, projection="3d", **labels)
            fastrl.plot_surface(values, (1, 12), (10, 21), points=10, ax=ax, vmin=-1, vmax=1)
            ax.set(title=f"{hand}, {name}", zlim=(-1, 1))
        hits = q.argmax(axis=1)[:200].reshape(2, 10, 10)[int(ace)]
        ax = figure.add_subplot(2, 4, 4 * row + 4, title=f"{hand}: hit where dark", **labels)
        ax.imshow(hits, origin="lower", extent=(0.5, 10.5, 11.5, 21.5), cmap="Blues", vmax=1.3)
    return figure


if __name__ == "__main__":
    draw(compute()).savefig("blackjack.png")
