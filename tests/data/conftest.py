from pathlib import Path

import pytest

from dfnets.data import Files

EDGES = "source,target,weight\n007,7,0.5\n7,NA,2\nNA,Zoé,1200\n"
NODES = (
    "id,size,city,topic\n007,1.5,Zürich,a\n7,-2,Bern,b\nNA,,Bern,a\nZoé,1200,Zürich,b\nx,4,Bern,\n"
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The dataset in these files. Text and bytes are written first; a `Path` is used as it is."""
    monkeypatch.chdir(tmp_path)

    def run(edges=EDGES, nodes=NODES, **options):
        for name, content in {"edges": edges, "nodes": nodes}.items():
            if isinstance(content, str | bytes):
                Path(f"{name}.csv").write_bytes(
                    content.encode() if isinstance(content, str) else content
                )
                content = f"{name}.csv"
            options[name] = content
        return Files(
            **{"label_column": nodes and "topic", "graph_columns": False, **options}
        ).dataset

    return run
