import shutil
from dataclasses import dataclass

import pytest
from apis import Effect, Leave
from processes import eventually

import stepkeep
from stepkeep import Audit, Done, Finding, Planned
from stepkeep import _pb as pb


@dataclass
class State:
    turn: int


async def test_a_loop_resumes_at_its_newest_turn(sk):
    turns, effect = [], Effect(1, 1, Leave(), 1)

    async def turn(state):
        turns.append(state.turn)
        after = State(state.turn + await sk.run("work", effect))
        return Done(after) if after.turn == 4 else after

    with pytest.raises(Leave):
        await sk.execute(lambda: sk.loop("loop", State(0), turn))
    assert await sk.twice(lambda: sk.loop("loop", State(0), turn)) == [State(4)] * 2
    assert turns == [0, 1, 2, 2, 3]
    assert effect.steps[-1].id == "loop/4/work"


class Database:
    rows = b"good"

    def snapshot(self):
        return self.rows

    def restore(self, snapshot):
        self.rows = snapshot


async def test_a_rewind_restores_the_environments_and_carries_its_note(sk, tmp_path):
    file, database = tmp_path / "file", Database()
    file.write_text("good")

    def spoil():
        file.write_text("bad")
        database.rows = b"bad"

    async def workflow():
        mark = await sk.checkpoint("start", {}, workspace=tmp_path, environments={"db": database})
        if not mark.notes:
            await sk.run("spoil", spoil)
            await sk.rewind(mark, "do not spoil it")
        return [mark.notes, file.read_text(), database.rows.decode(), [c.rewinds for c in await sk.checkpoints()]]

    assert await sk.execute(workflow) == [["do not spoil it"], "good", "good", [1]]


async def test_a_missing_directory_or_binary_parks_the_workflow(sk, tmp_path, monkeypatch):
    (tmp_path / "file").touch()

    async def workflow():
        await sk.checkpoint("start", workspace=str(tmp_path))
        raise Leave

    with monkeypatch.context() as patched:
        patched.setenv("STEPKEEP_BIN", str(tmp_path / "absent"))
        with pytest.raises(stepkeep.Parked, match="set STEPKEEP_BIN"):
            await sk.execute(workflow)
    with pytest.raises(Leave):
        await sk.execute(workflow, resume_failed=True)
    shutil.rmtree(tmp_path)
    with pytest.raises(stepkeep.Parked, match="missing or empty"):
        await sk.execute(workflow)
    assert sk.workflow().park.reason == pb.PARK_REASON_ENVIRONMENT


async def test_a_lost_change_parks_the_workflow_and_a_restore_names_what_it_left(sk, tmp_path, caplog):
    code = tmp_path / "code"
    code.write_text("broken")
    rewinding = False

    async def workflow():
        start = await sk.checkpoint("start", workspace=str(tmp_path))
        if start.notes:
            raise Leave
        await sk.run("edit", code.write_text, "fixed")
        await sk.checkpoint("fixed", workspace=str(tmp_path))
        if rewinding:
            await sk.rewind("start", "again")
        raise Leave

    with pytest.raises(Leave):
        await sk.execute(workflow)
    code.write_text("broken")
    with pytest.raises(stepkeep.Parked, match='has lost the changes that checkpoint 2 has in "code"'):
        await sk.execute(workflow)
    code.write_text("fixed")
    (tmp_path / ".gitignore").write_text("private")
    (tmp_path / "private").touch()
    rewinding = True
    with pytest.raises(Leave):
        await sk.execute(workflow, resume_failed=True)
    assert 'had to leave "private"' in caplog.text


async def test_a_rewind_must_be_told_of_effects_and_a_kept_one_answers_its_own_input(sk):
    sent = []

    async def email(to):
        await sk.run("email", sent.append, to, input=to, at_most_once=True)

    async def workflow():
        if (await sk.checkpoint("start")).notes:
            await email("B")
            return await email("A")
        await email("A")
        with pytest.raises(stepkeep.StepError) as refused:
            await sk.rewind("start")
        assert (refused.value.code, refused.value.details) == ("effects", ["email"])
        return await sk.rewind("start", "again", keep=refused.value.details)

    await sk.execute(workflow)
    assert sent == ["A", "B"]


async def test_a_rejected_turn_is_rewound_and_the_plan_is_then_met(sk):
    def check(state: State):
        return Finding(state.turn == 2, "it must be 2", {"turn": state.turn})

    async def workflow():
        await sk.declare_plan("reach 2", Planned("loop", type="completion", evidence=["turn"]))
        try:
            return await sk.loop("loop", State(0), lambda _: Done(State(len(stepkeep.notes()) + 1)), audit=Audit(check))
        except stepkeep.Rejected as rejected:
            await sk.rewind("@trusted", rejected.message)

    assert await sk.execute(workflow, result_type=State) == State(2)


async def test_a_workflow_cannot_complete_short_of_its_plan(sk):
    with pytest.raises(stepkeep.Parked):
        await sk.execute(lambda: sk.declare_plan("test it", Planned("tested")))


async def test_an_audit_that_was_cut_off_checks_the_state_on_record(sk):
    seen, states = [], iter([State(1), State(2), State(3)])

    def check(state):
        seen.append(state)
        if len(seen) == 1:
            raise Leave
        return Finding(True)

    with pytest.raises(Leave):
        await sk.execute(lambda: sk.checkpoint("saved", next(states), audit=Audit(check)))
    await sk.twice(lambda: sk.checkpoint("saved", next(states), audit=Audit(check)))
    assert seen == [State(1), State(1)]


async def test_save_and_load_pass_over_a_rejected_checkpoint(sk):
    assert await sk.client.load_checkpoint(sk.id, State) is None
    await sk.client.save_checkpoint(sk.id, State(1), last_completed_step="extract", if_newest=0)
    with pytest.raises(stepkeep.Conflict):
        await sk.client.save_checkpoint(sk.id, State(9), if_newest=0)
    second = await sk.client.save_checkpoint(sk.id, State(2))
    await sk.client.audit_checkpoint(sk.id, second.number, Finding(False, "wrong"), by="checker")
    loaded = await sk.client.load_checkpoint(sk.id, State)
    assert (loaded.state, loaded.checkpoint.last_completed_step) == (State(1), "extract")
    assert [skipped.trust for skipped in loaded.skipped] == ["rejected"]
    with pytest.raises(stepkeep.Mismatch):
        await sk.client.load_checkpoint(sk.id, int)


async def test_memory_is_read_and_written_once_in_a_workflow(sk):
    memory = sk.memory()

    async def workflow():
        before = await memory.get("key", State), await memory.list()
        await memory.put("key", State(1), if_version=0)
        with pytest.raises(stepkeep.Conflict):
            await memory.put("key", State(2), if_version=0)
        await memory.delete("key")
        await memory.revert("key", 1)
        return before, await memory.get("key", State)

    assert await sk.twice(workflow) == [((None, []), stepkeep.MemoryEntry(State(1), 3))] * 2
    assert [(v.version, v.deleted) for v in await memory.history("key")] == [(3, False), (2, True), (1, False)]
    with pytest.raises(stepkeep.Conflict):
        await memory.put("key", 0, if_version=1)


async def test_a_watch_sees_every_change(client, aio_client):
    memory = client.memory("watched")
    memory.put("a", 1)
    watch, aio_watch = memory.watch(), aio_client.memory("watched").watch(after=1)
    assert next(watch).value == 1
    memory.put("a", 2)
    assert (next(watch).value, (await anext(aio_watch)).value) == (2, 2)
    await aio_watch.aclose()


async def test_a_denied_write_to_a_governed_namespace_changes_nothing(sk, meanwhile, caplog):
    def deny():
        approval = eventually(lambda: [r.args[1] for r in caplog.records if r.args[0] == sk.id])[0]
        sk.call(pb.DecideApprovalRequest(approval_id=approval, decision=pb.DECISION_DENY))

    sk.call(pb.GovernNamespaceRequest(namespace=sk.id, governed=True))
    meanwhile(deny)
    with pytest.raises(stepkeep.Denied):
        await sk.memory().put("key", 1)
    assert await sk.memory().get("key", int) is None
