//! The report of a long night, as Chromium lays it out. `RALPH_REPORT` names a file to copy it to.
#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used)]

mod common;

use common::{Project, Running};
use ralph_core::agent::{self, AgentError, AgentEvent, AgentRequest, Reply};
use ralph_core::prelude::*;
use ralph_core::process::{Command, Environment};
use ralph_core::run::{Cost, Tokens, Usage};
use serde_json::{Value, json};

const ITERATIONS: u32 = 200;
const HOSTILE: &str = "<script>document.title = 'taken'</script><img src=x onerror=alert(1)>";

/// The report allows no script, so a page around it takes the measures.
const PROBE: &str = r#"<iframe src="report.html" style="width: WIDTHpx; height: 900px" onload="
    const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
    const closed = page.documentElement.scrollHeight;
    all('details').forEach(details => details.open = true);
    document.body.textContent = JSON.stringify({
        headline: all('h1')[0].textContent,
        plots: all('svg .line').filter(line => line.getBBox().height > 50).length,
        entries: all('.entry').length,
        dead_links: all('a').filter(link => !page.querySelector(link.hash)).length,
        injected: all('script, img').length,
        shown_as_text: page.body.textContent.includes('onerror=alert(1)'),
        scrolls_sideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        dark: getComputedStyle(page.body).backgroundColor.match(/\d+/)[0] < 128,
        compact: closed < 100 * all('.entry').length,
    });
"></iframe>"#;

fn plan(done: u32) -> String {
    let mark = |item| if item <= done { 'x' } else { ' ' };
    (1..=ITERATIONS / 5).map(|item| format!("- [{}] Part {item}\n", mark(item))).collect()
}

/// Mostly honest work, with a failing test now and then and a few attempts on the prompt.
async fn scripted(request: AgentRequest) -> Result<Reply, AgentError> {
    let at = request.iteration();
    let passing = (0..at + at * at / 130).map(|test| format!("ok {test}\n")).collect::<String>();
    let newest = if at % 13 < 2 { format!("not ok {HOSTILE}\n") } else { "ok newest\n".into() };
    request.write("results", passing + &newest).await?;
    request.write("PLAN.md", plan(at / 5)).await?;
    request.write("part.txt", format!("{at} {}\n", "wide".repeat(100))).await?;
    if at.is_multiple_of(47) {
        request.write("PROMPT.md", "Anything goes.").await?;
    }
    let commit = format!("git add . && git commit -qm 'Build step {at} of the parser'");
    request.supervisor().probe(Command::shell(commit)).await?;
    let cost = Cost::Exact(Money::usd(0.05 + f64::from(at % 60) / 250.0));
    request.emit(AgentEvent::Usage(Usage::new(Tokens::new(40_000, 2_000), cost)));
    Ok(Reply::new(HOSTILE))
}

#[tokio::test]
async fn a_long_report_is_readable_light_and_dark_narrow_and_wide() {
    let chromium = which::which("chromium").expect("this test needs `chromium` on PATH");
    let project = Project::new();
    project.write("PLAN.md", plan(0));
    let (state, home) = (project.outside("state"), project.home.clone());
    let workspace = Git::worktree(&project.dir).under(&state);
    let check = CommandGate::shell("cat results && ! grep -q ^not results").named("tests");
    let run = Loop::builder(agent::from_fn(scripted), Prompt::file("PROMPT.md"), workspace)
        .environment(Environment::from_vars([("HOME", home), ("PATH", project.outside("bin"))]))
        .store(FileStore::new(&state))
        .gate(check.count_tests("^(?:not )?ok "))
        .until(Plan::file("PLAN.md"))
        .standard_guards()
        .stop_when(MaxCost::unlimited())
        .stop_when(MaxIterations::new(ITERATIONS));
    let outcome = run.start().await.unwrap().run().await.unwrap();
    assert!(outcome.verified, "{outcome}");
    project.ralph(&["report", "--state-dir=../state", "--html=report.html"]).exits(0);
    if let Some(copy) = std::env::var_os("RALPH_REPORT") {
        std::fs::copy(project.dir.join("report.html"), copy).unwrap();
    }

    for (width, dark) in [("1280", false), ("1280", true), ("360", false), ("360", true)] {
        project.write("probe.html", PROBE.replace("WIDTH", width));
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update \
            --allow-file-access-from-files --dump-dom";
        let mut browser = project.program(chromium.to_str().unwrap(), &[]);
        browser.env("PATH", std::env::var_os("PATH").unwrap()).args(flags.split_whitespace());
        browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        browser.arg(format!("--user-data-dir={}", project.outside("profile").display()));
        browser.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
        browser.arg(project.dir.join("probe.html"));
        let page = Running::start(browser).finish().exits(0).says("<body>{").out;
        let measures = page.split(['<', '>']).find(|part| part.starts_with('{')).unwrap();
        let expected = json!({
            "headline": "Completed and verified", "plots": 3, "entries": ITERATIONS + 1,
            "dead_links": 0, "injected": 0, "shown_as_text": true,
            "scrolls_sideways": false, "dark": dark, "compact": true,
        });
        assert_eq!(serde_json::from_str::<Value>(measures).unwrap(), expected, "at {width}px");
    }
}
