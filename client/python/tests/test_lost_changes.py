import pytest
from apis import Effect, Leave

import stepkeep


@pytest.fixture
def code(tmp_path):
    file = tmp_path / "code"
    file.write_text("broken")
    return file


async def fix(sk, code):
    await sk.checkpoint("start", workspace=code.parent)
    await sk.run("edit", code.write_text, "fixed")
    await sk.checkpoint("fixed", workspace=code.parent)


async def test_steps_that_run_none_of_the_users_code_explain_no_loss(sk, code):
    async def workflow():
        await fix(sk, code)
        await sk.now()
        await sk.new_id()
        await sk.memory().get("k", int)
        raise Leave

    with pytest.raises(Leave):
        await sk.execute(workflow)
    code.write_text("broken")
    with pytest.raises(stepkeep.Parked, match="has lost the changes"):
        await sk.execute(workflow)


@pytest.mark.parametrize("text", ["broken", "fixed better"])
async def test_an_agent_that_stays_running_is_checked_when_its_wait_ends(sk, code, text):
    push = Effect(1)

    async def workflow():
        await fix(sk, code)
        code.write_text(text)
        await sk.sleep("nap", 0.01)
        await sk.run("push", push, at_most_once=True)

    if text == "broken":
        with pytest.raises(stepkeep.Parked, match="has lost the changes"):
            await sk.execute(workflow)
        assert not push.steps
    else:
        await sk.execute(workflow)


async def test_a_load_says_which_directories_have_changed(sk, code, caplog, monkeypatch):
    async def changed():
        return (await sk.client.load_checkpoint(sk.id, object)).changed_directories

    await sk.execute(lambda: fix(sk, code))
    assert await changed() == []
    code.write_text("broken")
    assert await changed() == [str(code.parent)]
    assert 'differs in "code"' in caplog.text
    monkeypatch.setenv("STEPKEEP_BIN", str(code.parent / "absent"))
    assert await changed() == [str(code.parent)]
    assert "cannot be compared" in caplog.text


async def test_a_checkpoint_in_a_finished_race_is_checked(sk, code):
    leave = True

    async def branch():
        await fix(sk, code)

    async def workflow():
        await sk.race("best", branch)
        if leave:
            raise Leave
        await sk.run("push", Effect(1))

    with pytest.raises(Leave):
        await sk.execute(workflow)
    code.write_text("broken")
    leave = False
    with pytest.raises(stepkeep.Parked, match="has lost the changes"):
        await sk.execute(workflow)
