//! The Recorder actor: runs a program behind a proxy, and answers each of its model calls from a recording or live.
//!
//! - `execution`: its input. `process`, `input`: the program's process. `session`: the state of one execution.
//! - `routing`: how a request is answered. `table`: recorded calls by request. `delivery`: the order of their responses.
//! - `outcome`, `diagnosis`, `withheld`: the result, and the faults of the setup that it must not hide.
//! - `inspection`, `setup_monitor`, `denials`: the faults that the program itself may not report.

mod delivery;
mod denials;
mod diagnosis;
mod execution;
mod input;
mod inspection;
mod outcome;
mod process;
mod routing;
mod session;
mod setup_monitor;
mod table;
mod withheld;

use std::{any::Any, io, net::TcpListener, sync::Arc};

pub use execution::{ProgramExecution, ProgramSource};
use forkcast_core::Text;
use forkcast_journal::ProgramOutcome;
use forkcast_proxy::{ProgramRequest, ProxyEvent, RecordedResponse, Responder};
use process::ProcessExit;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use session::RecorderSession;

use super::{EffectContext, program_call::LiveCallResult};
use crate::{
    interruption::{EffectError, Interruption},
    supervision::HandlerResult,
};

type OutcomePort = RpcReplyPort<Result<ProgramOutcome, Interruption>>;

enum RecorderMessage {
    /// Starts the program, and replies once it has ended and none of its calls is in flight.
    Execute(OutcomePort),
    /// The sandbox has created the proxy's socket in its network namespace.
    ListenerCreated(TcpListener),
    Proxy(Box<ProxyEvent>),
    /// The live call with this name has its result.
    CallEnded(Text, Box<Result<LiveCallResult, EffectError>>),
    MetadataFetched(Box<(ProgramRequest, Responder, Result<RecordedResponse, Interruption>)>),
    ProcessEnded(io::Result<ProcessExit>),
    /// Sends held responses, and checks the timeouts. The actor sends it to itself.
    Tick,
    /// One of its tasks panicked. The actor fails with the same payload, so that its supervisor restarts the run.
    TaskPanicked(Box<dyn Any + Send>),
}

struct RecorderActor {
    scope: EffectContext,
    /// The name of the effect that the execution belongs to.
    name: Text,
    execution: Arc<ProgramExecution>,
}

/// Set while the program runs. Dropping the session kills the program and cancels its calls.
type RecorderState = Option<(Box<RecorderSession>, OutcomePort)>;

impl Actor for RecorderActor {
    type Msg = RecorderMessage;
    type State = RecorderState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<RecorderMessage>, (): ()) -> Result<RecorderState, ActorProcessingErr> {
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<RecorderMessage>,
        message: RecorderMessage,
        state: &mut RecorderState,
    ) -> HandlerResult {
        let session = state.as_mut().map(|(session, _)| session);
        match (message, session) {
            (RecorderMessage::Execute(reply), _) => {
                self.scope.get_resources().chaos.inject_panic("recorder");
                match Box::pin(RecorderSession::start_session(self, myself)).await {
                    Ok(session) => *state = Some((session.into(), reply)),
                    Err(interruption) => drop(reply.send(Err(interruption))),
                }
            }
            (RecorderMessage::TaskPanicked(payload), _) => std::panic::resume_unwind(payload),
            (RecorderMessage::ListenerCreated(listener), Some(session)) => session.server.add_listener(listener)?,
            (RecorderMessage::Proxy(event), Some(session)) => session.receive_proxy_event(*event),
            (RecorderMessage::CallEnded(name, result), Some(session)) => session.receive_call_result(&name, *result),
            (RecorderMessage::MetadataFetched(fetched), Some(session)) => {
                let (request, responder, response) = *fetched;
                session.finish_metadata_request(&request, responder, response);
            }
            (RecorderMessage::ProcessEnded(exit), Some(session)) => session.exit = Some(exit),
            (RecorderMessage::Tick, Some(session)) => session.handle_tick(),
            (_, None) => {}
        }
        if let Some((session, reply)) = state.take_if(|(session, _)| session.has_ended()) {
            reply.send(session.into_outcome(&self.scope, &self.name)).ok();
        }
        Ok(())
    }
}
