//! Leaves out a server's notifications. rmcp starts a task for each, faster than the tasks end.
//! Results are mended on their way past.

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage, ServerNotification};
use rmcp::transport::Transport;

pub struct Quiet<T>(pub T);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Quiet<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        // The task of the last message, which may be one of a flood too, gets to run first.
        tokio::task::yield_now().await;
        loop {
            let mut message = self.0.receive().await?;
            if let JsonRpcMessage::Response(response) = &mut message {
                super::result::mend(&mut response.result);
            }
            if is_of_use(&message) {
                return Some(message);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send {
        self.0.close()
    }
}

/// rmcp keeps the list of tools until it hears that it has changed.
fn is_of_use(message: &ServerJsonRpcMessage) -> bool {
    let JsonRpcMessage::Notification(message) = message else { return true };
    matches!(message.notification, ServerNotification::ToolListChangedNotification(_))
}
