use std::process::ExitCode;

use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
};

/// Runs `server` on this thread. A signal to end drops it, so that it tidies up.
pub fn run_until_signal(
    server: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<ExitCode> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::select! {
            outcome = server => outcome?,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
        Ok(ExitCode::SUCCESS)
    });
    // A file request that is stuck on a dead mount must not keep us from ending.
    runtime.shutdown_background();
    outcome
}
