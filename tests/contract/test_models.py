"""A misspelt keyword is not dropped in silence."""

import pytest

from paperclip_kiro import Agent, AgentContext, ExecutionContext, ExecutionResult


@pytest.mark.parametrize(
    ("build", "told"),
    [
        (lambda: ExecutionContext(promt="a secret"), "ExecutionContext has no field 'promt'.* mean prompt\\?"),
        (lambda: ExecutionContext(session_params={}), "no field 'session_params', so it is ignored.$"),
        (lambda: ExecutionContext(runtime={"sessionParms": {}}), "Runtime has no field .* mean session_params"),
        (lambda: Agent(companyID="acme"), "'companyID'.* mean company_id"),
        (lambda: ExecutionResult(sumary="Done."), "'sumary'.* mean summary"),
    ],
)
def test_the_warning_names_it_and_points_at_the_caller(build, told):
    with pytest.warns(UserWarning, match=told) as caught:
        build()
    assert [(warning.filename, "a secret" in str(warning.message)) for warning in caught] == [(__file__, False)]


@pytest.mark.filterwarnings("error")
def test_paperclips_own_fields_pass_unremarked():
    whole = {
        "runId": "run-1",
        "agent": {"id": "a", "companyId": "c", "name": "n", "adapterType": "kiro_acp", "adapterConfig": {}},
        "runtime": {"sessionId": None, "sessionParams": None, "sessionDisplayId": None, "taskKey": None},
        "runtimeMcp": [{"name": "n", "url": "u", "token": "t", "connectionId": "c"}],
        "runtimeCommandSpec": None,
        "runtimeTools": None,
        "executionContinuation": None,
        "config": {"anything_at_all": 1},
    }
    assert ExecutionContext.model_validate(whole).run_id == "run-1"
    assert AgentContext.model_validate({"config": {}, "desiredSkills": []}).config == {}
