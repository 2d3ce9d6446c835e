import json
import sys


def test_install_repeats_and_uninstall_leaves_only_the_users_files(rig, agent_dir):
    folder = agent_dir / "extensions" / "paperclip-kiro"
    settings = rig.write(agent_dir / "paperclip-kiro.json", "")
    rig.script(models=["auto", "brand-new"])
    assert str(folder) in rig.cli("pi", "install").stdout
    script = (folder / "index.js").read_text()
    assert json.loads((folder / "binding.json").read_text())["python"] == sys.executable
    assert [model["id"] for model in json.loads((folder / "models.json").read_text())["models"]] == [
        "auto",
        "brand-new",
    ]

    (folder / "index.js").write_text("an older version")
    rig.script(loggedIn=False)
    assert "kiro-cli login" in json.loads(rig.cli("pi", "install", "--json").stdout)["warning"]
    assert (folder / "index.js").read_text() == script

    assert [json.loads(rig.cli("pi", "uninstall", "--json").stdout)["removed"] for _ in range(2)] == [True, False]
    assert [path for path in agent_dir.rglob("*") if path.name != "extensions"] == [settings]


def test_another_extension_of_our_name_is_left_alone(rig, agent_dir):
    theirs = rig.write(agent_dir / "extensions" / "paperclip-kiro" / "index.js", "theirs")
    for command in ("install", "uninstall"):
        done = rig.cli("pi", command)
        assert (done.returncode, "did not write" in done.stderr) == (1, True)
    assert theirs.read_text() == "theirs"


def test_uninstall_removes_the_generated_profiles(rig, agent_dir):
    rig.cli("pi", "install")
    rig.run(agent={"id": "pi"}).ok()
    assert rig.profiles()
    rig.cli("pi", "uninstall")
    assert not rig.profiles()
