//! A node, with every attribute parsed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use forkcast_core::{CallSettings, Caps, Text};

use crate::{
    Condition, NodeId, Span,
    keywords::{CriticInputScope, ErrorPolicy, Fidelity, JoinPolicy, OnExhaustion, OnFailure},
};

#[derive(Clone, Debug)]
pub struct Node {
    pub id: Text,
    /// Defaults to the id.
    pub label: Text,
    /// Unexpanded. Defaults to the label, or to the empty string for a fan-in.
    pub prompt: Text,
    pub kind: NodeKind,
    /// The settings from the node and the stylesheet, without the graph's defaults.
    pub settings: CallSettings,
    pub caps: Caps,
    pub role: Option<Text>,
    pub fidelity: Option<Fidelity>,
    pub thread_id: Option<Text>,
    /// The class of the innermost labelled subgraph.
    pub subgraph_class: Option<Text>,
    pub timeout: Option<Duration>,
    /// Attempts after the first.
    pub max_retries: u32,
    pub backoff: Backoff,
    pub retry_target: Option<NodeId>,
    pub fallback_retry_target: Option<NodeId>,
    pub on_failure: OnFailure,
    pub goal_gate: bool,
    /// What must also hold at the exit, if `goal_gate` is a condition.
    pub gate_condition: Option<Condition>,
    /// What the model's verdict must take into account, if `goal_gate` is a sentence.
    pub gate_criteria: Option<Text>,
    pub allow_partial: bool,
    pub max_visits: u32,
    pub idempotent: bool,
    /// The prompt is sent with no preamble, and the reply is not read for a verdict.
    pub verbatim: bool,
    /// `record=true`: the command runs behind the proxy, so that its model calls are metered and recorded.
    pub is_recorded: bool,
    pub tools: ToolSelection,
    pub max_agent_turns: Option<u32>,
    pub tool_hooks: ToolHooks,
    /// Revisions after the first draft.
    pub max_rounds: u32,
    pub critic_sees: CriticInputScope,
    pub on_exhaustion: OnExhaustion,
    /// Every attribute, for custom handlers.
    pub attributes: BTreeMap<Text, Text>,
    pub span: Span,
}

impl Node {
    /// Whether the node is a conditional or has `shape=diamond`: a routing node, with or without a prompt.
    pub(crate) fn is_diamond(&self) -> bool {
        self.kind == NodeKind::Conditional
            || self.attributes.get("shape").is_some_and(|shape| shape.eq_ignore_ascii_case("diamond"))
    }

    pub fn calls_model(&self) -> bool {
        match &self.kind {
            NodeKind::Agent | NodeKind::Critic { command: None } => true,
            NodeKind::FanIn => !self.prompt.is_empty(),
            _ => false,
        }
    }
}

/// A node's type, with the settings specific to that type.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeKind {
    Start,
    Exit,
    Agent,
    /// Passes on the previous outcome's status and label.
    Conditional,
    Tool {
        command: Text,
    },
    Human {
        /// The answer to use on timeout.
        default_choice: Option<Text>,
        /// Whether a free-text answer is accepted.
        free_text: bool,
    },
    Parallel {
        /// The nearest node, of any kind, that the branches have in common. `None` if there is none.
        join: Option<NodeId>,
        join_policy: JoinPolicy,
        error_policy: ErrorPolicy,
        max_parallel: usize,
    },
    /// Calls a model if the node's prompt is not empty.
    FanIn,
    Wait {
        duration: Duration,
    },
    Child {
        dot_file: Text,
        workdir: Option<Text>,
        /// The node's `context.*` attributes, without that prefix and not yet expanded.
        parameters: BTreeMap<Text, Text>,
    },
    Manager(Box<ManagerSettings>),
    Critic {
        command: Option<Text>,
    },
    Custom {
        handler: Text,
    },
}

impl NodeKind {
    /// Returns the value of the `type` attribute that selects this kind.
    pub fn get_type_name(&self) -> &str {
        match self {
            Self::Start => "start",
            Self::Exit => "exit",
            Self::Agent => "codergen",
            Self::Conditional => "conditional",
            Self::Tool { .. } => "tool",
            Self::Human { .. } => "wait.human",
            Self::Parallel { .. } => "parallel",
            Self::FanIn => "parallel.fan_in",
            Self::Wait { .. } => "wait",
            Self::Child { .. } => "pipeline",
            Self::Manager(_) => "stack.manager_loop",
            Self::Critic { .. } => "critic",
            Self::Custom { handler } => handler,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ManagerSettings {
    /// `None` where there is no child to start: the manager only polls its stop condition.
    pub dot_file: Option<Text>,
    pub workdir: Option<Text>,
    /// See [`NodeKind::Child`].
    pub parameters: BTreeMap<Text, Text>,
    pub poll_interval: Duration,
    pub max_cycles: u32,
    pub stop_condition: Option<Condition>,
    pub wait: bool,
}

/// The tools that a model node may call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolSelection {
    #[default]
    All,
    None,
    Only(Arc<[Text]>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolHooks {
    pub pre: Option<Text>,
    pub post: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub initial: Duration,
    pub factor: f64,
    pub max: Duration,
    pub jitter: bool,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { initial: Duration::from_millis(200), factor: 2.0, max: Duration::from_secs(60), jitter: true }
    }
}

impl Backoff {
    /// Returns the delay before the 1-based retry number `retry`. `random`, from 0 to 1, determines the jitter.
    pub fn compute_delay(&self, retry: u32, random: f64) -> Duration {
        let growth = self.factor.powf(f64::from(retry.saturating_sub(1)));
        let seconds = (self.initial.as_secs_f64() * growth).min(self.max.as_secs_f64());
        Duration::try_from_secs_f64(if self.jitter { seconds * (0.5 + random) } else { seconds }).unwrap_or(self.max)
    }
}
