"""Time workloads A to H and U here and in another checkout, by turns, after checking that their answers agree."""

import argparse
import statistics
from pathlib import Path

from harness import Job, check, figure, heading, measured, row
from run import A, B, C, E, F, G, H

JOBS = {
    "A": A,
    "B": B,
    "C": C,
    "D": C.given(gradient=True),
    "E": E,
    "F": F,
    "G": G,
    "H": H,
    "U": Job("speed.workloads.users_family"),
    "A with random sampling": A.given(random=True),
    "E on 256 points": E.given(samples=256),
    "H with 20 classes": H.given(classes=20),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a folder that holds another version's jaxobc/")
    parser.add_argument("workloads", nargs="*", default=list(JOBS))
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if not (options.checkout / "jaxobc").is_dir():
        parser.error(f"{options.checkout} has no jaxobc/")
    print(heading("medians", "µs each, here", "there", "ratio", "first result, s, here", "there"))
    for name in options.workloads:
        turns = [
            [measured.__wrapped__(JOBS[name]._replace(checkout=each)) for each in ("", str(options.checkout))]
            for _ in range(options.turns)
        ]
        check(name, *turns[0], lambda _: 1e-4)
        (here, first_here), (there, first_there) = (
            [statistics.median(getattr(result, field) for result in side) for field in ("seconds", "first")]
            for side in zip(*turns, strict=True)
        )
        print(row(name, *map(figure, (here * 1e6, there * 1e6, here / there, first_here, first_there))), flush=True)


if __name__ == "__main__":
    main()
