"""Finds the data folder, and downloads the built-in datasets into it."""

import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

from dfnets._files import atomic_write

# The SHA-256 of each download. NELL's is as a third party reports it, and is unconfirmed.
CHECKSUMS = {
    "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "ind.cora.x": "23cfa55d91c6f624233f5eb7b6e3f141f1bd2b2ae39608a63cf5d084bb27baab",
    "ind.cora.y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
    "ind.citeseer.allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
    "ind.citeseer.ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
    "ind.citeseer.graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
    "ind.citeseer.test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
    "ind.citeseer.tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
    "ind.citeseer.ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
    "ind.citeseer.x": "d20de19150741e555de0ed037195630fc194114ebc7fd72ced62810148aa22f6",
    "ind.citeseer.y": "8ba87e515d8e3ee3cf52f6d2c5b86aa73f11ecad825a808455209ec26cd54924",
    "ind.pubmed.allx": "508e538e2abdccdd54c4d3e9f49d638b4af7107d85845f66ddea5a5152658b7e",
    "ind.pubmed.ally": "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
    "ind.pubmed.graph": "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
    "ind.pubmed.test.index": "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
    "ind.pubmed.tx": "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
    "ind.pubmed.ty": "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
    "ind.pubmed.x": "fbe9cb5c47200d1b7769a26e579be3b7130b556831f9d850e77c4c74f2599b33",
    "ind.pubmed.y": "e6c807633307a07ed659249006536a147c7999c797f11a2560752990181b41b3",
    "nell_data.tar.gz": "651438dc3efc8634ad6548cf7941bb9971d15d872a30b50076b677a4e7476528",
    "minesweeper.npz": "e664c8dacf1e8ac466c2c09ed4b237bd2c5541f47a6eae9c6092cb87f16412b3",
    "tolokers.npz": "dacf3ac94cec53d03cd2adb5255c08b33dee1656c33ca8164a464bd9450a1667",
    "chameleon_filtered.npz": "bf46f07e1fb5249280447e5fe3100f3e82fc4b93ad1e13ffcfdec924b6ac0bb5",
    "squirrel_filtered.npz": "f06370ffb3116c5de8b7a600005400b2293c025e0ce2f6916d8201a825505ac7",
    "actor.npz": "c350eef06b2c2a9bf8218be2b57cac6d4003d0922eb597a039e9123f75817816",
}


def data_root(root: str | os.PathLike[str] | None = None) -> Path:
    """Returns `root`, or else `DFNETS_DATA`, or else the user's cache folder."""
    chosen = root or os.environ.get("DFNETS_DATA")
    if not chosen:
        import platformdirs  # here, so that the benchmarks run without it

        chosen = platformdirs.user_cache_dir("dfnets")
    return Path(chosen).expanduser()


def fetch_missing(folder: Path, names: Sequence[str], url: str) -> None:
    """Downloads those of the files that `folder` lacks. `url` is their folder, or a .tar.gz."""
    if not (missing := [name for name in names if not (folder / name).is_file()]):
        return
    import pooch

    def retrieve(address: str, suffix: str = "") -> Path:
        name = address.rpartition("/")[2]
        checksum = CHECKSUMS[name]
        return Path(pooch.retrieve(address, checksum, name + suffix, folder, progressbar=True))

    try:
        if not url.endswith(".tar.gz"):
            for name in missing:
                # Only its owner could read pooch's own file, so the content gets a new one.
                private = retrieve(f"{url}/{name}", ".download")
                with atomic_write(folder / name) as file:
                    file.write(private.read_bytes())
                private.unlink()
            return
        with tarfile.open(packed := retrieve(url)) as archive:
            for member in archive:
                name = Path(member.name).name
                if name in missing and (content := archive.extractfile(member)):
                    with atomic_write(folder / name) as file:
                        file.write(content.read())
        packed.unlink()
    except (OSError, ValueError, tarfile.TarError) as error:
        raise OSError(
            f"could not download from {url} ({error}). Put these files in {folder}, or point "
            f"DFNETS_DATA at a folder whose {folder.name}/ has them: {', '.join(missing)}"
        ) from None
