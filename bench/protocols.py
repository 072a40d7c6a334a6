"""Models for a probabilistic model checker, in the PRISM language, each with a query.

Between them they have the usual structures: many mid-sized components that mix slowly, no cycles
but self-loops, small cycles in a long acyclic order, and one large component with restarts.
"""


def voting(size):
    """Four voters add coin tosses to a tally until it is lopsided. A rival picks who moves."""
    voter = """module voter{0}
        phase{0} : [0..3]; coin{0} : [0..1];
        [] phase{0}=0 -> 0.5:(phase{0}'=1) & (coin{0}'=0) + 0.5:(phase{0}'=1) & (coin{0}'=1);
        [] phase{0}=1 -> (tally'=tally + 2*coin{0} - 1) & (phase{0}'=2) & (coin{0}'=0);
        [] phase{0}=2 -> (phase{0}'=(tally <= -{1} | tally >= {1}) ? 3 : 0);
    endmodule"""
    voters = "\n".join(voter.format(k, size) for k in range(4))
    done = " & ".join(f"phase{k}=3" for k in range(4))
    head = f"mdp\nglobal tally : [{-size - 4}..{size + 4}] init 0;"
    return f'{head}\n{voters}\nrewards "cost" true : 1; endrewards', "Rmax", done


def jobs(size):
    """Two machines work on any two unfinished jobs, of which each ends with its own chance."""
    jobs, rules = range(size), []
    for a in jobs:
        p = 0.1 + 0.05 * a
        alone = " & ".join(f"done{k}" for k in jobs if k != a)
        rules.append(f"[] !done{a} & {alone} -> {p}:(done{a}'=true) + {1 - p}:true;")
        for b in range(a):
            q, first, second = 0.1 + 0.05 * b, f"(done{a}'=true)", f"(done{b}'=true)"
            both = f"{p * q}:{first} & {second} + {(1 - p) * (1 - q)}:true"
            one = f"{p * (1 - q)}:{first} + {(1 - p) * q}:{second}"
            rules.append(f"[] !done{a} & !done{b} -> {both} + {one};")
    flags = [f"done{k} : bool;" for k in jobs]
    module = "\n".join(["mdp", "module shop", *flags, *rules, "endmodule"])
    done = " & ".join(f"done{k}" for k in jobs)
    return f'{module}\nrewards "cost" true : 1; endrewards', "Rmin", done


def backoff(size):
    """Two stations send packets on one channel, and after a collision wait a random time."""

    def wait(k, slots):
        return " + ".join(f"1/{slots}:(wait{k}'={w})" for w in range(slots))

    station = """module station{0}
        left{0} : [0..{2}] init {2}; wait{0} : [0..15];
        [tick] left{0}=0 -> true;
        [tick] left{0}>0 & wait{0}>0 -> (wait{0}'=wait{0} - 1);
        [tick] left{0}>0 & wait{0}=0 & (left{1}=0 | wait{1}>0) ->
            0.7:(left{0}'=left{0} - 1) & (wait{0}'=3) + 0.3:true;
        [tick] left{0}>0 & wait{0}=0 & left{1}>0 & wait{1}=0 -> {3};
        [tick] left{0}>0 & wait{0}=0 & left{1}>0 & wait{1}=0 -> {4};
    endmodule"""
    stations = "\n".join(station.format(k, 1 - k, size, wait(k, 4), wait(k, 16)) for k in (0, 1))
    return f'mdp\n{stations}\nrewards "cost" true : 1; endrewards', "Rmin", "left0=0 & left1=0"


def transfer(size):
    """Send a file in chunks over a fast or a safe link. Too many losses start it all again."""
    module = f"""mdp
    module link
        chunk : [0..{size}]; losses : [0..30]; timer : [0..7]; failed : bool;
        [] !failed & timer>0 -> (timer'=timer - 1);
        [] !failed & timer=0 & losses<30 & chunk<{size} ->
            0.99:(chunk'=chunk + 1) & (timer'=1) + 0.0099:(losses'=losses + 1) & (timer'=7)
            + 0.0001:(failed'=true);
        [] !failed & timer=0 & losses<30 & chunk<{size} ->
            0.96:(chunk'=chunk + 1) & (timer'=3) + 0.03999:(losses'=losses + 1) & (timer'=5)
            + 0.00001:(failed'=true);
        [] !failed & timer=0 & losses=30 -> (chunk'=0) & (losses'=0);
    endmodule"""
    return module, "Pmax", f"chunk={size}"
