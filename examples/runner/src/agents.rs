//! From names to agents.

use ralph_core::agent::{Agent, CommandAgent, Escalate, Fallback};
use ralph_harness_claude::Claude;
use ralph_harness_codex::Codex;
use ralph_harness_opencode::OpenCode;

use crate::Result;
use crate::settings::{AgentSettings, Harness, Named};

/// The agent that does the work, with its fallbacks and the stronger one that it may turn to.
pub fn builder(settings: &AgentSettings) -> Result<Box<dyn Agent>> {
    let usual = with_fallbacks(settings)?;
    Ok(match (&settings.escalate, &settings.escalate_cmd) {
        (Some(stronger), _) => Box::new(Escalate::new(usual, named(stronger, settings))),
        (None, Some(line)) => Box::new(Escalate::new(usual, CommandAgent::shell(line))),
        (None, None) => usual,
    })
}

fn with_fallbacks(settings: &AgentSettings) -> Result<Box<dyn Agent>> {
    if settings.max_turns.is_some() && settings.agent != Some(Harness::Claude) {
        return Err("only Claude Code can cap its turns; use --iteration-timeout instead".into());
    }
    let first: Box<dyn Agent> = match (settings.agent, &settings.agent_cmd) {
        (Some(name), _) => harness(name, settings),
        (None, Some(line)) => Box::new(CommandAgent::shell(line)),
        (None, None) => {
            return Err("choose an agent: --agent claude, codex or opencode, or --agent-cmd CMD. \
                        Either can also go in ralph.toml, which `ralph init` writes"
                .into());
        }
    };
    if settings.fallback.is_empty() {
        return Ok(first);
    }
    let mut agents = Fallback::new(first);
    for other in &settings.fallback {
        agents = agents.or(named(other, settings));
    }
    Ok(Box::new(agents))
}

/// A fallback or a critic. It shares only the settings that mean the same to every CLI.
pub fn named(named: &Named, settings: &AgentSettings) -> Box<dyn Agent> {
    let (model, access, price) = (named.model.clone(), settings.access, settings.price);
    harness(named.harness, &AgentSettings { model, access, price, ..AgentSettings::default() })
}

fn harness(name: Harness, settings: &AgentSettings) -> Box<dyn Agent> {
    // The harnesses have the same setters, and no trait for them.
    macro_rules! configured {
        ($harness:expr) => {{
            let mut agent =
                $harness.access(settings.access.unwrap_or_default()).args(&settings.agent_arg);
            if let Some(model) = &settings.model {
                agent = agent.model(model);
            }
            if let Some(effort) = &settings.effort {
                agent = agent.effort(effort);
            }
            if let Some(prices) = settings.price {
                agent = agent.prices(prices);
            }
            Box::new(agent)
        }};
    }
    match (name, settings.max_turns) {
        (Harness::Claude, Some(turns)) => configured!(Claude::new().max_turns(turns)),
        (Harness::Claude, None) => configured!(Claude::new()),
        (Harness::Codex, _) => configured!(Codex::new()),
        (Harness::Opencode, _) => configured!(OpenCode::new()),
    }
}
