//! What each provider's credential is called, so that the keys of other providers stay withheld.

use std::path::PathBuf;

/// The variables besides `PROVIDER_API_KEY` and `PROVIDER_BASE_URL`, each with the providers that read it.
/// They are from the catalogue of models.dev, as OpenCode has it built in, and a system test compares
/// the two.
const OTHER_NAMES: &[(&str, &[&str])] = &[
    ("ABLIT_KEY", &["abliteration-ai"]),
    ("AICORE_SERVICE_KEY", &["sap-ai-core"]),
    ("AI_GATEWAY_API_KEY", &["vercel"]),
    ("ALIBABA_CODING_PLAN_API_KEY", &["alibaba-coding-plan-cn"]),
    ("ALIBABA_TOKEN_PLAN_API_KEY", &["alibaba-token-plan-cn"]),
    ("ANTHROPIC_AUTH_TOKEN", &["anthropic"]),
    ("ARK_API_KEY", &["volcengine"]),
    ("ARK_CODING_PLAN_API_KEY", &["volcengine-coding-plan"]),
    ("AWS_*", &["amazon-bedrock"]),
    ("AZURE_COGNITIVE_SERVICES_RESOURCE_NAME", &["azure-cognitive-services"]),
    ("AZURE_RESOURCE_NAME", &["azure"]),
    ("BAILING_API_TOKEN", &["bailing"]),
    ("CLARIFAI_PAT", &["clarifai"]),
    ("CLINE_API_KEY", &["cline-pass"]),
    ("CLOUDFLARE_ACCOUNT_ID", &["cloudflare-ai-gateway", "cloudflare-workers-ai"]),
    ("CLOUDFLARE_API_KEY", &["cloudflare-workers-ai"]),
    ("CLOUDFLARE_API_TOKEN", &["cloudflare-ai-gateway"]),
    ("CLOUDFLARE_GATEWAY_ID", &["cloudflare-ai-gateway"]),
    ("CMD_API_KEY", &["commandcode"]),
    ("CORAL_API_KEY", &["coralbricks"]),
    ("DASHSCOPE_API_KEY", &["alibaba", "alibaba-cn"]),
    ("DATABRICKS_HOST", &["databricks"]),
    ("DATABRICKS_TOKEN", &["databricks"]),
    ("DIGITALOCEAN_ACCESS_TOKEN", &["digitalocean"]),
    ("FIREWORKS_API_KEY", &["fireworks-ai"]),
    ("FRIENDLI_TOKEN", &["friendli"]),
    ("GEMINI_API_KEY", &["google"]),
    ("GITHUB_TOKEN", &["github-copilot", "github-models"]),
    ("GITLAB_INSTANCE_URL", &["gitlab"]),
    ("GITLAB_TOKEN", &["gitlab"]),
    ("GOOGLE_APPLICATION_CREDENTIALS", &["google-vertex", "google-vertex-anthropic"]),
    ("GOOGLE_CLOUD_LOCATION", &["google-vertex", "google-vertex-anthropic"]),
    ("GOOGLE_CLOUD_PROJECT", &["google-vertex", "google-vertex-anthropic"]),
    ("GOOGLE_GENERATIVE_AI_API_KEY", &["google"]),
    ("GOOGLE_VERTEX_LOCATION", &["google-vertex", "google-vertex-anthropic"]),
    ("GOOGLE_VERTEX_PROJECT", &["google-vertex", "google-vertex-anthropic"]),
    ("HF_TOKEN", &["huggingface"]),
    ("INFOMANIAK_PRODUCT_ID", &["infomaniak"]),
    ("IOINTELLIGENCE_API_KEY", &["io-net"]),
    ("KIMI_API_KEY", &["kimi-code-plan-cn", "kimi-code-plan-global"]),
    ("KUAE_API_KEY", &["kuae-cloud-coding-plan"]),
    ("LLMGATEWAY_API_KEY", &["llmgateway-providers"]),
    ("META_MODEL_API_KEY", &["meta"]),
    ("MINIMAX_API_KEY", &["minimax-cn", "minimax-cn-coding-plan", "minimax-coding-plan"]),
    ("MODAL_PROXY_TOKEN", &["modal"]),
    ("MODEL_ORACLE_API_KEY", &["model-oracle-ai"]),
    ("MOONSHOT_API_KEY", &["moonshotai", "moonshotai-cn"]),
    ("MUNITO_API_KEY", &["munito-eu"]),
    ("NEON_AI_GATEWAY_*", &["neon"]),
    ("NOVITA_API_KEY", &["novita-ai"]),
    ("OCI_GENAI_API_KEY", &["oci"]),
    ("OLLAMA_API_KEY", &["ollama-cloud"]),
    ("PERPLEXITY_API_KEY", &["perplexity-agent"]),
    ("PRIVATEMODE_API_KEY", &["privatemode-ai"]),
    ("QIHANG_API_KEY", &["qihang-ai"]),
    ("QINIU_API_KEY", &["qiniu-ai"]),
    ("REGOLO_API_KEY", &["regolo-ai"]),
    ("RUNINFRA_GATEWAY_KEY", &["runinfra"]),
    ("SCNET_API_KEY", &["scnet-token-plan"]),
    ("SCX_API_KEY", &["scx-ai"]),
    ("SNOWFLAKE_ACCOUNT", &["snowflake-cortex"]),
    ("SNOWFLAKE_CORTEX_PAT", &["snowflake-cortex"]),
    ("STEPFUN_API_KEY", &["stepfun-ai", "stepfun-ai-step-plan", "stepfun-step-plan"]),
    ("SUBMODEL_INSTAGEN_ACCESS_KEY", &["submodel"]),
    ("THEGRID_API_KEY", &["the-grid-ai"]),
    ("TINKER_API_KEY", &["thinkingmachines"]),
    ("TOGETHER_API_KEY", &["togetherai"]),
    ("VISPARK_LAB_API_KEY", &["vispark"]),
    ("WAFER_API_KEY", &["wafer.ai"]),
    ("WATSONX_AI_*", &["watsonx"]),
    ("XIAOMI_API_KEY", &["xiaomi-token-plan-ams", "xiaomi-token-plan-cn", "xiaomi-token-plan-sgp"]),
    ("ZENIFRA_AI_KEY", &["zenifra"]),
    ("ZHIPU_API_KEY", &["zai", "zai-coding-plan", "zhipuai", "zhipuai-coding-plan"]),
];

pub(crate) fn variables(provider: &str) -> Vec<String> {
    let others = OTHER_NAMES.iter().filter(|(_, providers)| providers.contains(&provider));
    // Others that start with its name, such as `VERCEL_TOKEN`, may do far more than call a model.
    let start = provider.to_uppercase().replace(['-', '.'], "_");
    let own = ["API_KEY", "BASE_URL"].map(|ending| format!("{start}_{ending}"));
    others.map(|(name, _)| (*name).to_owned()).chain(own).collect()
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
