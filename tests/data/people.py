"""A small made-up graph of people, as a user's files."""

import numpy as np
import pandas as pd

TOPICS = np.array(["art", "law", "=sport"])


def people(count=150, seed=0):
    """The topic shows in the edges, the age and the city."""
    random = np.random.default_rng(seed)
    topic = np.arange(count) % 3
    ids = np.array(["007", "7", "NA", "@home", "-5", *(f"p{i}" for i in range(5, count))])
    age = (30 + 12 * topic + random.normal(0, 4, count)).round(1)
    cities = np.where(random.random(count) < 0.8, topic, random.integers(3, size=count))
    nodes = pd.DataFrame(
        {
            "id": ids,
            "age": age,
            "city": np.array(["Bern", "Zürich", "Łódź"])[cities],
            "topic": TOPICS[topic],
            "income": 50_000 + 1000.5 * age + 900 * np.cos(np.arange(count)),
            "tags": np.array(["red", "red|blue", "green|blue"])[topic],
        }
    )
    sources = random.integers(count, size=4 * count)
    targets = (sources + 3 * random.integers(1, count // 3, size=len(sources))) % count
    return pd.DataFrame({"source": ids[sources], "target": ids[targets]}), nodes


def write_people(label="topic"):
    """Writes edges.csv and nodes.csv here, and returns the options that name them."""
    edges, nodes = people()
    edges.to_csv("edges.csv", index=False)
    nodes[["id", "age", "city", label]].to_csv("nodes.csv", index=False)
    return ["--data.edges=edges.csv", "--data.nodes=nodes.csv", f"--data.label_column={label}"]
