"""Signed bundles, and the keys that a device keeps."""

import os
import re
import subprocess
import tarfile
from dataclasses import replace

import pytest

from pipeline import api
from pipeline.bundle.read import open_bundle
from pipeline.bundle.signing import SigningKey, trusted_pem
from pipeline.errors import InputError, JetshipError, RefusedError, SmokeError
from pipeline.progress import Reporter
from pipeline.sim.programs import layer
from testbed.ansible import run_playbook
from testbed.audit import kept_keys, keys_in, leftovers
from testbed.keys import new_pair
from tests.support.bundles import TOOLCHAIN
from tests.support.by_hand import busybox_only, install
from tests.support.cli import CHECKOUT, jetship
from tests.support.models import save, tiny_mlp
from tests.support.releases import rebuilt, repacked, snapshot, with_wrong_weight


def refusal(attempt, *arguments, **keywords):
    with pytest.raises(JetshipError) as caught:
        attempt(*arguments, **keywords)
    assert caught.value.cure
    return caught.value.exit_status, caught.value.code


def trusting(*pairs):
    return {"trusted_keys": tuple(pair.public for pair in pairs)}


def by_stick(device, file, *options, env=None):
    command = ["sh", device.root / ".trust/install.sh", file, *options]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)


@pytest.fixture
def guarded(device, bundles, keys):
    """A device that has been given our key."""
    device.deploy(keys.ours.sign(bundles[0]), **trusting(keys.ours))
    return device


def test_signing_keeps_the_id_repeats_itself_and_replaces_a_signature(bundles, keys):
    signed = keys.ours.sign(bundles[0])
    first = signed.path.read_bytes()
    assert signed.release == bundles[0].release and signed.signature and not bundles[0].signature
    assert keys.ours.sign(keys.foreign.sign(bundles[0])).path.read_bytes() == first


def test_openssl_and_cosign_verify_as_the_manual_says(bundles, keys, tmp_path):
    manual = (CHECKOUT / "docs/signing.md").read_text()
    unpack, *checks = re.search(r"(?s)```sh\n(tar -xf .*?)\n```", manual)[1].splitlines()
    assert [("openssl" in check, "cosign" in check) for check in checks] == [(True, False), (False, True)]
    (tmp_path / "resnet18-jetson-nano.tar").symlink_to(keys.ours.sign(bundles[0]).path)
    env = {"PATH": f"{layer('cosign', Reporter())}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
    subprocess.run(unpack, shell=True, cwd=tmp_path, check=True)
    for pair in (keys.ours, keys.foreign):
        (tmp_path / "key.pub.pem").write_bytes(pair.public.read_bytes())
        for check in checks:
            offline = ["unshare", "-rn", "sh", "-c", check]  # So that cosign can reach no public log.
            done = subprocess.run(offline, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert (done.returncode == 0) == (pair is keys.ours), done.stderr


def test_the_tasks_sign_and_refuse(keys, forgeries, tmp_path):
    save(tiny_mlp(0), tmp_path / "net.onnx")
    (tmp_path / "key.pub.pem").write_bytes(keys.ours.public.read_bytes().replace(b"\n", b"\r\n"))
    target = f"{{hosts: 'local://', root: {tmp_path}/root, trusted_keys: [key.pub.pem]}}"
    (tmp_path / "targets.yaml").write_text(f"models: {{net: net.onnx}}\ntargets: {{test: {target}}}")
    shared = {"file": tmp_path / "targets.yaml", "all": True, "toolchain": TOOLCHAIN}
    [plain], [cached] = api.build(**shared), api.build(sign=keys.ours.private, **shared)
    assert plain.release == cached.release
    assert open_bundle(cached.bundle).signature and not open_bundle(plain.bundle).signature

    assert (
        refusal(api.deploy, **shared)
        == refusal(api.deploy, bundle=plain.bundle, **shared)
        == (4, "unsigned-bundle")
    )
    assert refusal(api.deploy, sign=keys.foreign.private, **shared) == (4, "untrusted-signature")
    statuses = [refusal(api.deploy, bundle=file, **shared)[0] for file in forgeries.files]
    assert statuses == [4, 4, 4, 4, 2, 2] and not (tmp_path / "root").exists()

    sign = ("--all", "--toolchain", TOOLCHAIN, "--sign", keys.ours.private)
    assert jetship("build", "--out", "out", *sign, cwd=tmp_path).returncode == 0
    assert "now trusts" in jetship("deploy", *sign, cwd=tmp_path).stdout
    [again] = api.deploy(bundle=tmp_path / "out/net-test.tar", **shared)
    assert (again.ok, again.changed, again.release) == (True, False, plain.release)
    assert f"trusts {keys.ours.key.fingerprint}" in jetship("status", cwd=tmp_path).stdout


def test_bad_keys_are_named(device, keys, tmp_path, monkeypatch):
    def listed(path):
        return trusted_pem(replace(device.target, trusted_keys=(path,)))

    other_curve = new_pair(tmp_path, "p384", "P-384")
    (tmp_path / "cut.pem").write_text(keys.ours.public.read_text()[:90])
    locked = tmp_path / "locked.pem"
    encrypt = [
        "openssl",
        "pkey",
        "-in",
        keys.ours.private,
        "-aes256",
        "-passout",
        "pass:secret",
        "-out",
        locked,
    ]
    subprocess.run(encrypt, check=True)
    for path in (tmp_path / "missing", tmp_path, tmp_path / "cut.pem", locked):
        assert refusal(SigningKey, path) == refusal(listed, path) == (2, "bad-key")
    assert refusal(SigningKey, other_curve.private) == refusal(listed, other_curve.public) == (2, "bad-key")
    assert refusal(SigningKey, keys.ours.public) == refusal(listed, keys.ours.private) == (2, "bad-key")
    secret = keys.ours.private.read_text()
    with pytest.raises(InputError) as caught:
        SigningKey(tmp_path / secret)
    assert secret.splitlines()[1][:20] not in str(caught.value)
    monkeypatch.setenv("JETSHIP_KEY_PASSWORD", "secret")
    assert SigningKey(locked).fingerprint == keys.ours.key.fingerprint


def test_the_installer_takes_keys_as_editors_save_them_and_no_other_kind(device, bundles, keys, tmp_path):
    signed, pem = keys.ours.sign(bundles[0]), keys.next.public.read_bytes()
    ours, saved = ("--trusted-keys", keys.ours.public), tmp_path / "saved.pem"
    lines = pem.splitlines(keepends=True)
    for bad in (new_pair(tmp_path, "p384", "P-384").public.read_bytes(), b"".join(lines[:2] + lines[3:])):
        saved.write_bytes(bad)
        done = install(signed, device.root, *ours, "--trusted-keys", saved)
        assert done.returncode == 2 and f"[bad-key]: {saved}" in done.stderr and not device.root.exists()
    saved.write_bytes(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n") + b"\r\n")
    assert install(signed, device.root, *ours, "--trusted-keys", saved).returncode == 0
    assert by_stick(device, keys.next.sign(bundles[1]).path).returncode == 0


def test_the_device_refuses_over_ssh_whatever_the_targets_file_says(guarded, keys, forgeries):
    before = snapshot(guarded.root)
    codes = [refusal(guarded.deploy, bundle) for bundle in forgeries.whole.values()]
    assert codes == [(4, "unsigned-bundle")] * 2 + [(4, "untrusted-signature")] * 2
    foreign = forgeries.whole["foreign"]
    assert refusal(guarded.deploy, foreign, **trusting(keys.foreign)) == (4, "foreign-keys")
    assert snapshot(guarded.root) == before and not forgeries.alarm.exists()


def test_the_manuals_stick_command_runs_no_code_of_a_forgery(device, bundles, keys, forgeries, tmp_path):
    [command] = re.findall(r"(?m)^installer=.*", (CHECKOUT / "docs/releases.md").read_text())
    stick = tmp_path / "resnet18-jetson-nano.tar"

    def status(file):
        stick.write_bytes(file.read_bytes())
        return subprocess.run(
            command, shell=True, cwd=tmp_path, env=os.environ | {"HOME": str(device.root.parent)}
        ).returncode

    assert status(forgeries.files[0]) == 0  # With no keys it runs, so the alarm works.
    forgeries.alarm.unlink()
    first = install(keys.ours.sign(bundles[0]), device.root, "--trusted-keys", keys.ours.public)
    assert first.returncode == 0, first.stderr
    before = snapshot(device.root)
    assert [status(file) for file in forgeries.files] == [4, 4, 4, 4, 2, 2]
    assert snapshot(device.root) == before and not forgeries.alarm.exists()
    assert (status(keys.ours.sign(bundles[1]).path), device.live) == (0, bundles[1].release)
    assert status(forgeries.files[-1]) == 2  # Though its id is that of the live release.


def test_busybox_and_openssl_1_1_check_too(guarded, bundles, keys, forgeries, tmp_path):
    env = busybox_only(tmp_path / "bin")
    signed = keys.ours.sign(bundles[1]).path
    assert "[missing-utility]" in by_stick(guarded, signed, env=env).stderr
    (tmp_path / "bin/openssl").symlink_to(layer("python-3.6", Reporter()) / "bin/openssl")
    assert by_stick(guarded, forgeries.whole["foreign"].path, env=env).returncode == 4
    assert (by_stick(guarded, signed, env=env).returncode, guarded.live) == (0, bundles[1].release)


def test_modes_in_the_archive_give_no_rights(guarded, bundles, keys, tmp_path):
    signed = keys.ours.sign(bundles[1])
    with tarfile.open(signed.path) as source, tarfile.open(tmp_path / "modes.tar", "w") as copy:
        for member in source:
            member.mode = 0o6777
            copy.addfile(member, source.extractfile(member))
    assert by_stick(guarded, tmp_path / "modes.tar").returncode == 0
    assert not any((guarded.home / "current" / name).stat().st_mode & 0o6022 for name in signed.files)


def test_damaged_keys_or_signatures_let_nothing_in(guarded, bundles, keys, tmp_path):
    signed = keys.ours.sign(bundles[1])
    garbled = repacked(signed, tmp_path / "garbled.tar", replace={"SHA256SUMS.sig": b"\xff'$(false)\n"})
    assert (
        refusal(open_bundle, garbled) == (2, "bundle-altered") and by_stick(guarded, garbled).returncode == 4
    )
    (guarded.root / ".trust/keys.pem").write_text("")
    assert refusal(guarded.deploy, bundles[1]) == (4, "keys-unreadable")
    assert "[keys-unreadable]" in by_stick(guarded, signed.path).stderr and guarded.live == bundles[0].release


def test_ansible_checks_before_and_on_the_device(device, server, bundles, keys, forgeries):
    def play(file, **variables):
        variables |= {"jetship_bundle": file, "jetship_root": device.root}
        return run_playbook(server.ssh_config, [server.alias], variables).stdout

    listed = {"jetship_trusted_keys": [keys.ours.public]}
    assert "untrusted-signature" in play(forgeries.files[-2], **listed) and not device.root.exists()
    assert "changed: [" in play(keys.ours.sign(bundles[0]).path, **listed)
    before = snapshot(device.root)
    assert "unsigned-bundle" in play(forgeries.whole["unsigned"].path)
    assert "untrusted-signature" in play(forgeries.whole["foreign"].path)
    assert "bundle-altered" in play(forgeries.files[-2])
    assert snapshot(device.root) == before and not forgeries.alarm.exists()
    assert "changed: [" in play(keys.ours.sign(bundles[1]).path) and device.live == bundles[1].release


def test_keys_change_in_two_steps_and_not_by_a_failed_deploy(guarded, bundles, keys, tmp_path):
    both = trusting(keys.ours, keys.next)
    with pytest.raises(SmokeError):
        guarded.deploy(keys.next.sign(with_wrong_weight(bundles[1], tmp_path)), **both)
    assert kept_keys(guarded.root) == keys_in(keys.ours.public)

    renewed = keys.next.sign(bundles[0])
    for listed in (both, trusting(keys.next)):
        done = guarded.deploy(renewed, **listed)
        assert (done.changed, done.bytes_sent) == (False, 0)
        assert kept_keys(guarded.root) == keys_in(*listed["trusted_keys"])
    assert by_stick(guarded, keys.ours.sign(bundles[1]).path).returncode == 4
    assert by_stick(guarded, keys.next.sign(bundles[1]).path).returncode == 0
    assert guarded.ask("rollback").release == bundles[0].release and not leftovers(guarded.home)


def test_a_release_from_before_the_keys_comes_back_only_when_asked_for(device, bundles, keys):
    device.deploy(bundles[0])
    signed = keys.ours.sign(bundles[1])
    assert refusal(device.deploy, signed, health_check="false", **trusting(keys.ours))[0] == 6
    assert device.live == bundles[0].release
    device.deploy(signed)
    with pytest.raises(RefusedError, match="--allow-untrusted"):
        device.ask("rollback")
    assert device.live == bundles[1].release
    assert device.ask("rollback", allow_untrusted=True).release == device.live == bundles[0].release

    assert device.deploy(keys.ours.sign(bundles[0])).bytes_sent == 0
    assert [device.ask("rollback").release for _ in "12"] == [bundles[1].release, bundles[0].release]


def test_an_unsigned_folder_with_the_right_id_is_not_taken_for_the_signed_one(
    device, bundles, keys, tmp_path
):
    expected = bundles[0].manifest.samples[0].expected[0]
    twin = rebuilt(
        bundles[0], tmp_path, {expected: lambda data: data[:-4] + bytes([data[-4] ^ 1]) + data[-3:]}
    )
    assert device.deploy(twin).release == bundles[0].release
    assert device.deploy(keys.ours.sign(bundles[0]), **trusting(keys.ours)).bytes_sent > 0
    assert device.live == bundles[0].release
