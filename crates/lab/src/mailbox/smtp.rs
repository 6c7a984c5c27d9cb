//! The mailbox over SMTP, without TLS. It takes any login.

use std::io;

use mail_parser::MessageParser;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::{Answer, Mailbox, Message};
use crate::http_server::{self, MAX_BODY_BYTES};

struct Session(BufReader<TcpStream>);

pub async fn serve(listener: TcpListener, mailbox: Mailbox) {
    http_server::accept(listener, |stream| Session(BufReader::new(stream)).run(mailbox.clone())).await;
}

impl Session {
    async fn run(mut self, mailbox: Mailbox) -> io::Result<()> {
        let mut recipients = String::new();
        let mut reply = "220 onceward lab";
        loop {
            let line = String::from_utf8_lossy_owned(self.ask(reply).await?);
            let upper = line.to_uppercase();
            reply = match upper.split_whitespace().collect::<Vec<_>>()[..] {
                ["EHLO", ..] => "250-onceward lab\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250 AUTH PLAIN LOGIN",
                ["AUTH", mechanism, ref given @ ..] => {
                    let prompts: &[_] = if mechanism == "LOGIN" {
                        &["334 VXNlcm5hbWU6", "334 UGFzc3dvcmQ6"]
                    } else {
                        &["334 "]
                    };
                    for prompt in prompts.iter().skip(given.len()) {
                        self.ask(prompt).await?;
                    }
                    "235 any login will do"
                }
                ["MAIL" | "RSET", ..] => {
                    recipients.clear();
                    "250 ok"
                }
                ["RCPT", ..] => {
                    recipients += &line;
                    "250 ok"
                }
                ["HELO" | "NOOP", ..] => "250 ok",
                ["DATA"] => self.take_message(&recipients, &mailbox).await?,
                ["QUIT"] => return self.0.write_all(b"221 bye\r\n").await,
                _ => "502 the lab's mailbox speaks plain SMTP; turn TLS off",
            };
        }
    }

    async fn take_message(&mut self, recipients: &str, mailbox: &Mailbox) -> io::Result<&'static str> {
        let (mut raw, mut line) = (Vec::new(), self.ask("354 go on").await?);
        while line.trim_ascii_end() != b"." {
            raw.extend(line.trim_prefix(b"."));
            if raw.len() > MAX_BODY_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            line = self.line().await?;
        }
        let is_gone = async { self.0.fill_buf().await.map_or(true, <[u8]>::is_empty) };
        let answer = tokio::select! {
            biased;
            answer = mailbox.offer(decode(recipients, &raw)) => answer,
            // A sender that gave up on a held message has not sent it.
            true = is_gone => Answer::Cut,
        };
        match answer {
            Answer::Accepted => Ok("250 accepted"),
            Answer::Failed => Ok("451 the lab made this message fail"),
            Answer::Cut => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    async fn ask(&mut self, reply: &str) -> io::Result<Vec<u8>> {
        self.0.write_all(format!("{reply}\r\n").as_bytes()).await?;
        self.line().await
    }

    async fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        match (&mut self.0).take(MAX_BODY_BYTES as u64).read_until(b'\n', &mut line).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line),
        }
    }
}

fn decode(recipients: &str, raw: &[u8]) -> Message {
    let mail = MessageParser::default().parse(raw).unwrap_or_default();
    let parts = mail.parts().filter(|part| !part.is_multipart());
    let parts = parts.map(|part| {
        part.text().map_or_else(|| String::from_utf8_lossy_owned(part.decoded().into_owned()), Into::into)
    });
    let content = parts.fold(format!("{recipients}{}", mail.subject().unwrap_or_default()), |text, part| {
        text + "\n" + &part
    });
    let names = mail.to().into_iter().flat_map(|to| to.mailboxes()).filter_map(|address| address.name());
    let text =
        names.fold(format!("{content}\n{}", String::from_utf8_lossy(raw)), |text, name| text + "\n" + name);
    let given =
        ["Idempotency-Key", "Resend-Idempotency-Key"].iter().find_map(|&name| mail.headers().get(name));
    let key =
        given.map(|header| String::from_utf8_lossy(header.raw_value())).or(mail.message_id().map(Into::into));
    Message { text, content, idempotency_key: key.map(|key| key.trim().to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_through_mime_encodings() {
        let raw = "Message-ID: <one@shop>\r\nSubject: =?utf-8?b?a3N1YmplY3Q=?=\r\n\
                   Content-Type: multipart/mixed; boundary=b\r\n\r\n\
                   --b\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\nksp=\r\nlit\r\n\
                   --b\r\nContent-Type: application/pdf\r\nContent-Transfer-Encoding: base64\r\n\r\na2F0dGFjaGVk\r\n--b--\r\n";
        let message = decode("RCPT TO:<kenvelope@example.com>\r\n", raw.as_bytes());
        for key in ["ksubject", "ksplit", "kattached", "kenvelope"] {
            assert!(message.text.contains(key), "{key}");
        }
        assert_eq!(message.idempotency_key.as_deref(), Some("one@shop"));
    }
}
