//! Attribute, shape and type names. In a list of aliases, the first is canonical.

use std::{collections::HashSet, sync::LazyLock};

pub const PROMPT: &[&str] = &["prompt", "llm_prompt"];
pub const COMMAND: &[&str] = &["tool_command", "script"];
pub const TYPE: &[&str] = &["type", "node_type"];
pub const MODEL: &[&str] = &["llm_model", "model", "default_model"];
pub const PROVIDER: &[&str] = &["llm_provider", "provider", "default_provider"];
pub const MAX_OUTPUT_TOKENS: &[&str] = &["max_output_tokens", "max_tokens"];
pub const DOT_FILE: &[&str] = &["dot_file", "stack.child_dotfile", "stack.child_workflow"];
pub const WORKDIR: &[&str] = &["workdir", "stack.child_workdir"];

/// The attributes that a stylesheet can set.
pub const MODEL_SETTINGS: [&[&str]; 6] =
    [MODEL, PROVIDER, &["reasoning_effort"], MAX_OUTPUT_TOKENS, &["temperature"], &["on_length"]];

/// Maps each recognized shape to its node type.
pub const SHAPES: &[(&str, &str)] = &[
    ("Mdiamond", "start"),
    ("Msquare", "exit"),
    ("box", "codergen"),
    ("rect", "codergen"),
    ("rectangle", "codergen"),
    ("tab", "prompt"),
    ("diamond", "conditional"),
    ("hexagon", "wait.human"),
    ("component", "parallel"),
    ("tripleoctagon", "parallel.fan_in"),
    ("parallelogram", "tool"),
    ("insulator", "wait"),
    ("folder", "pipeline"),
    ("house", "stack.manager_loop"),
];

/// Type names that have no shape, each mapped to its canonical type.
pub const TYPE_ALIASES: &[(&str, &str)] =
    &[("critic", "critic"), ("agent", "codergen"), ("human", "wait.human"), ("command", "tool")];

/// Space-separated names of all attributes that have an effect on some element.
pub const SUPPORTED_ATTRIBUTES: &str = "allow_partial auto_status budget_cost budget_time budget_tokens budget_turns class \
    condition context_fidelity_default context_thread_default critic_sees default_choice default_fidelity \
    default_max_retries default_max_retry default_model default_provider default_thread default_thread_id dot_file \
    duration error_policy extra_body fallback_retry_target feedback fidelity freeform goal goal_gate human.default_choice \
    idempotent join_policy label llm_model llm_prompt llm_provider loop_restart manager.actions manager.max_cycles \
    manager.poll_interval manager.stop_condition max_agent_turns max_node_visits max_output_tokens max_parallel \
    max_retries max_rounds max_tokens max_visits mode model model_stylesheet node_type on_exhaustion on_failure \
    on_length prompt provider question_type reasoning_effort record resume_fidelity retry_delay retry_factor retry_jitter \
    retry_max_delay retry_policy retry_target role schema script shape stack.child_autostart stack.child_dotfile \
    stack.child_workdir stack.child_workflow temperature thread_id timeout verbatim \
    tool_command tool_hooks.post \
    tool_hooks.pre tools type weight workdir";

/// Space-separated names of Graphviz and annotation attributes, which do not affect a run.
pub const IGNORED_ATTRIBUTES: &str = "URL arrowhead arrowsize arrowtail bgcolor center class color colorscheme comment compound \
    concentrate constraint description dir dpi fillcolor fixedsize fontcolor fontname fontsize group headlabel \
    headport height href id is_codergen label labelangle labeldistance labelfontsize labeljust labelloc layout \
    lhead ltail margin minlen newrank nodesep ordering overlap pad params pencolor penwidth peripheries rank rankdir \
    ranksep ratio size splines style taillabel tailport tooltip width xlabel";

pub fn is_supported(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| SUPPORTED_ATTRIBUTES.split(' ').collect());
    NAMES.contains(name)
}

pub fn is_ignored(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| IGNORED_ATTRIBUTES.split(' ').collect());
    NAMES.contains(name)
}
