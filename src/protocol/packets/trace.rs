use serde::Deserialize;

use super::Packet;

#[derive(Debug)]
pub enum Trace {
    SupportedType,
    Supported,
    Start(TraceStart),
    Stop(TraceStop),
    GetState(TraceGetState),
    GetData(TraceGetData),
}

/// JSON cannot be trusted with 64 bits, so a number may also come as a decimal or `0x` string.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Wide(pub u64);

impl TryFrom<serde_json::Value> for Wide {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let from_text = |text: &str| match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        let number = value.as_str().map_or(value.as_u64(), from_text);
        number.map(Self).ok_or("expected a whole number of at most 64 bits")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum TraceType {
    #[serde(rename = "intel-pt")]
    IntelPt,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TraceStart {
    pub r#type: TraceType,
    /// `None` for the whole process.
    pub tids: Option<Vec<Wide>>,
    pub ipt_trace_size: Option<Wide>,
    pub enable_tsc: Option<bool>,
    pub psb_period: Option<Wide>,
    pub process_buffer_size_limit: Option<Wide>,
    pub per_cpu_tracing: Option<bool>,
    /// LLDB sends the first name, and documents the second.
    #[serde(alias = "disableCgroupFiltering")]
    pub disable_cgroup_tracing: Option<bool>,
}

#[derive(Debug, Deserialize)]
pub struct TraceStop {
    pub r#type: TraceType,
    pub tids: Option<Vec<Wide>>,
}

#[derive(Debug, Deserialize)]
pub struct TraceGetState {
    pub r#type: TraceType,
}

#[derive(Clone, Copy, Debug, Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum DataKind {
    ProcfsCpuInfo,
    IptTrace,
    PerfContextSwitchTrace,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TraceGetData {
    pub r#type: TraceType,
    pub kind: DataKind,
    pub tid: Option<Wide>,
    pub cpu_id: Option<Wide>,
    pub offset: Option<Wide>,
    pub size: Option<Wide>,
}

impl Trace {
    pub(super) const PACKETS: &[Packet] = &[
        bare!("jTraceSupportedType", Self::SupportedType),
        bare!("jLLDBTraceSupported", Self::Supported),
        with_json!("jLLDBTraceStart:", Self::Start),
        with_json!("jLLDBTraceStop:", Self::Stop),
        with_json!("jLLDBTraceGetState:", Self::GetState),
        with_json!("jLLDBTraceGetBinaryData:", Self::GetData),
    ];
}
