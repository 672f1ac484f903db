import hashlib
import os
import random
import subprocess

import pytest

from pipeline.bundle import contents
from pipeline.bundle.read import open_bundle
from pipeline.bundle.write import write_bundle
from pipeline.errors import InputError
from tests.support.releases import SPOILED, rebuilt, repacked


def refusal(path):
    with pytest.raises(InputError) as caught:
        open_bundle(path)
    assert caught.value.cure
    return caught.value.code


def test_times_and_modes_do_not_reach_the_archive(bundles, tmp_path):
    folder = bundles[0].unpack(tmp_path / "release")
    for path in folder.rglob("*"):
        os.utime(path, (12345, 12345))
        path.chmod(0o700)
    assert write_bundle(folder, tmp_path / "again.tar").path.read_bytes() == bundles[0].path.read_bytes()


def test_tar_and_sha256sum_read_it(bundles, tmp_path):
    subprocess.run(["tar", "-xf", bundles[0].path], cwd=tmp_path, check=True)
    subprocess.run(["sha256sum", "--strict", "--quiet", "-c", "SHA256SUMS"], cwd=tmp_path, check=True)
    assert os.access(tmp_path / "run", os.X_OK)


def test_the_id_covers_all_but_the_reference_outputs(bundles, tmp_path):
    bundle, sample = bundles[0], bundles[0].manifest.samples[0]

    def id_after_changing(name):
        return rebuilt(bundle, tmp_path / name, {name: lambda data: data + b" "}).release

    assert id_after_changing(sample.expected[0]) == bundle.release
    for name in (sample.inputs[0], bundle.manifest.weights[0].file, "model.so", "manifest.json"):
        assert id_after_changing(name) != bundle.release


@pytest.mark.parametrize("how", SPOILED)
def test_a_spoiled_bundle_is_refused(bundles, tmp_path, how):
    spoil, code = SPOILED[how]
    spoil(bundles[0], tmp_path / "bad.tar")
    assert refusal(tmp_path / "bad.tar") == code


def test_any_flipped_bit_or_cut_is_refused(bundles, tmp_path):
    whole, chance = bundles[0].path.read_bytes(), random.Random(5)
    # Most of a bundle is content, so aim at headers, padding and the end as well.
    headers = [member.offset - chance.randrange(1, 1024) for member in bundles[0].files.values()]
    for place in [*headers, *chance.sample(range(len(whole)), 5), len(whole) - 1]:
        flipped = bytearray(whole)
        flipped[abs(place)] ^= 1 << chance.randrange(8)
        for data in (flipped, whole[: abs(place)]):
            (tmp_path / "bad.tar").write_bytes(data)
            assert refusal(tmp_path / "bad.tar")


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (b'"format":', b'"format":9', "bundle-too-new"),
        (b'"model":', b'"model":"../up","was":', "bundle-unsafe"),
        (b'"weights":', b'"weights":7,"was":', "not-a-bundle"),
        (b"weights/0.bin", b"../../secret", "bundle-altered"),
    ],
)
def test_a_manifest_is_not_trusted_for_having_the_right_hash(bundles, tmp_path, old, new, code):
    bundle = bundles[0]
    manifest = bundle.read("manifest.json").replace(b": ", b":").replace(old, new, 1)
    hashes = contents.parse_sums(bundle.read("SHA256SUMS")) | {
        "manifest.json": hashlib.sha256(manifest).hexdigest()
    }
    changes = {"manifest.json": manifest, "SHA256SUMS": contents.format_sums(hashes)}
    assert refusal(repacked(bundle, tmp_path / "bad.tar", replace=changes)) == code


def test_past_the_size_limit_nothing_is_read_or_written(bundles, tmp_path):
    folder = bundles[0].unpack(tmp_path / "release")
    with (folder / "huge").open("wb") as sparse:
        sparse.truncate(contents.MAX_BYTES + 2**30)
    assert refusal(folder / "huge") == "bundle-too-large"
    with pytest.raises(InputError, match="at most 8 GiB"):
        write_bundle(folder, tmp_path / "out.tar")
    assert not (tmp_path / "out.tar").exists()


def test_a_folder_or_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert refusal(tmp_path) == refusal(tmp_path / "pipe") == "bundle-unreadable"
