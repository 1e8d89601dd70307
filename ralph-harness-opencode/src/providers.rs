//! What each provider's credential is called, so that the keys of other providers stay withheld.

use std::path::PathBuf;

/// The variables that do not start with their provider's name, each with the providers that read it.
/// They are from the catalogue of models.dev, as OpenCode has it built in, and a system test compares
/// the two.
const OTHER_NAMES: &[(&str, &[&str])] = &[
    ("ABLIT_KEY", &["abliteration-ai"]),
    ("AICORE_SERVICE_KEY", &["sap-ai-core"]),
    ("AI_GATEWAY_API_KEY", &["vercel"]),
    ("ALIBABA_CODING_PLAN_API_KEY", &["alibaba-coding-plan-cn"]),
    ("ALIBABA_TOKEN_PLAN_API_KEY", &["alibaba-token-plan-cn"]),
    ("ARK_API_KEY", &["volcengine"]),
    ("ARK_CODING_PLAN_API_KEY", &["volcengine-coding-plan"]),
    ("AWS_*", &["amazon-bedrock"]),
    ("CLINE_API_KEY", &["cline-pass"]),
    ("CLOUDFLARE_ACCOUNT_ID", &["cloudflare-ai-gateway", "cloudflare-workers-ai"]),
    ("CLOUDFLARE_API_KEY", &["cloudflare-workers-ai"]),
    ("CLOUDFLARE_API_TOKEN", &["cloudflare-ai-gateway"]),
    ("CLOUDFLARE_GATEWAY_ID", &["cloudflare-ai-gateway"]),
    ("CMD_API_KEY", &["commandcode"]),
    ("CORAL_API_KEY", &["coralbricks"]),
    ("DASHSCOPE_API_KEY", &["alibaba", "alibaba-cn"]),
    ("FIREWORKS_API_KEY", &["fireworks-ai"]),
    ("GEMINI_API_KEY", &["google"]),
    ("GITHUB_TOKEN", &["github-copilot", "github-models"]),
    ("GOOGLE_*", &["google-vertex", "google-vertex-anthropic"]),
    ("HF_TOKEN", &["huggingface"]),
    ("IOINTELLIGENCE_API_KEY", &["io-net"]),
    ("KIMI_API_KEY", &["kimi-code-plan-cn", "kimi-code-plan-global"]),
    ("KUAE_API_KEY", &["kuae-cloud-coding-plan"]),
    ("LLMGATEWAY_API_KEY", &["llmgateway-providers"]),
    ("MINIMAX_API_KEY", &["minimax-cn", "minimax-cn-coding-plan", "minimax-coding-plan"]),
    ("MODEL_ORACLE_API_KEY", &["model-oracle-ai"]),
    ("MOONSHOT_API_KEY", &["moonshotai", "moonshotai-cn"]),
    ("MUNITO_API_KEY", &["munito-eu"]),
    ("NOVITA_API_KEY", &["novita-ai"]),
    ("OLLAMA_API_KEY", &["ollama-cloud"]),
    ("PERPLEXITY_API_KEY", &["perplexity-agent"]),
    ("PRIVATEMODE_API_KEY", &["privatemode-ai"]),
    ("QIHANG_API_KEY", &["qihang-ai"]),
    ("QINIU_API_KEY", &["qiniu-ai"]),
    ("REGOLO_API_KEY", &["regolo-ai"]),
    ("SCNET_API_KEY", &["scnet-token-plan"]),
    ("SCX_API_KEY", &["scx-ai"]),
    ("SNOWFLAKE_ACCOUNT", &["snowflake-cortex"]),
    ("STEPFUN_API_KEY", &["stepfun-ai", "stepfun-ai-step-plan", "stepfun-step-plan"]),
    ("THEGRID_API_KEY", &["the-grid-ai"]),
    ("TINKER_API_KEY", &["thinkingmachines"]),
    ("TOGETHER_API_KEY", &["togetherai"]),
    ("WAFER_API_KEY", &["wafer.ai"]),
    ("XIAOMI_API_KEY", &["xiaomi-token-plan-ams", "xiaomi-token-plan-cn", "xiaomi-token-plan-sgp"]),
    ("ZHIPU_API_KEY", &["zai", "zai-coding-plan", "zhipuai", "zhipuai-coding-plan"]),
];

pub(crate) fn variables(provider: &str) -> Vec<String> {
    let others = OTHER_NAMES.iter().filter(|(_, providers)| providers.contains(&provider));
    let own = format!("{}_*", provider.to_uppercase().replace(['-', '.'], "_"));
    others.map(|(name, _)| (*name).to_owned()).chain([own]).collect()
}

/// The files of a cloud's own login, which a sandbox has to show.
pub(crate) fn paths(provider: &str, var: impl Fn(&str) -> Option<String>) -> Vec<PathBuf> {
    let (dir, variables): (&str, &[&str]) = match provider {
        "amazon-bedrock" => (".aws", &["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"]),
        "google-vertex" | "google-vertex-anthropic" => {
            (".config/gcloud", &["GOOGLE_APPLICATION_CREDENTIALS"])
        }
        _ => return Vec::new(),
    };
    let named = variables.iter().filter_map(|name| var(name)).map(PathBuf::from);
    named.chain(var("HOME").map(|home| PathBuf::from(home).join(dir))).collect()
}
