//! Servers beside the agent and the checks.

use std::time::Duration;

use ralph_core::prelude::*;
use ralph_core::process::Service;
use ralph_core::store::Artifact;

use crate::support::*;

/// Says that it is up with a file beside the project, which is named for its port.
fn server(project: &Project, more: &str) -> (Service, String) {
    let sign = format!("'{}'-$RALPH_PORT", project.path("up").display());
    let line = format!(
        "trap \"rm {sign}; exit\" TERM; echo serving; {more}\ntouch {sign}; sleep 300 & wait"
    );
    let is_up = format!("test -e {sign}");
    (Service::shell(line).ready_when(&is_up), is_up)
}

#[tokio::test]
async fn it_runs_for_the_agent_and_the_checks_on_a_port_of_each_trees_own_and_is_ended() {
    let project = Project::git("");
    let lifeline = Lifeline::new(&project);
    let (service, is_up) = server(&project, &lifeline.leak());
    let check = format!(
        "{is_up} && echo $RALPH_PORT >> '{}' && test -e done",
        project.path("ports").display()
    );
    let builder =
        project.in_clone(shell(&[&format!("{is_up} && touch done")])).store(project.store());
    let outcome =
        finish(builder.service(service).gate(CommandGate::shell(check)).standard_guards()).await;

    assert_eq!((outcome.verified, outcome.iterations), (true, 1), "{outcome}");
    assert_eq!(
        project.sh("sort -u ../ports | wc -l"),
        "2",
        "the run's tree, and the clean checkout"
    );
    let log = project.store().read(&Artifact::new(&run(), 1, Artifact::SERVICES), 0).await.unwrap();
    assert_has(&String::from_utf8_lossy(&log), "serving");
    lifeline.released().await;
}

#[tokio::test]
async fn one_that_dies_or_never_gets_ready_stops_the_start_and_no_agent_is_called() {
    let never = Service::shell("echo waiting; sleep 300").with_timeout(Duration::from_millis(300));
    for (service, said) in [
        (Service::shell("echo no licence; exit 3"), "has died"),
        (Service::shell("true"), "has to stay in the foreground"),
        (never, "was not ready"),
    ] {
        let (project, agent) = (Project::git(""), shell(&["touch done"]));
        let builder = project
            .in_clone(agent.clone())
            .service(service)
            .gate(CommandGate::shell("test -e done"));
        let ending = match builder.start().await {
            Ok(run) => run.run().await.unwrap().to_string(),
            Err(error) => error.to_string(),
        };
        assert_has(&ending, said);
        assert_eq!(agent.calls(), 0);
    }
}

#[tokio::test]
async fn a_service_that_fails_later_is_named_and_the_work_is_kept() {
    let project = Project::git("");
    let (service, is_up) = server(&project, "test ! -e done || { echo out of memory; exit 9; }");
    let agent = shell(&["touch done", "touch more"]);
    let builder = project
        .in_clone(agent.clone())
        .service(service)
        .gate(ralph_core::gate::NoRegression::new(CommandGate::shell(is_up)))
        .until(Promise::new("DONE"));
    let (outcome, state) = history(builder.standard_guards()).await;

    assert_eq!((outcome.reason, outcome.verified), (Reason::GateFailed, false));
    assert_has(&outcome.detail, "out of memory");
    let first = &state.attempts()[0].judgement;
    assert_eq!(
        (first.rejected, first.failures().map(|gate| &*gate.name).collect::<Vec<_>>()),
        (false, vec!["service"])
    );
    assert_has(&agent.prompts()[1], "The checks could not be run. The service");
}
