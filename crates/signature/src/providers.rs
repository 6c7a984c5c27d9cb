//! Each provider's rules, as data.

use std::time::Duration;

use crate::{
    DEFAULT_TOLERANCE,
    scheme::{Conventions, Encoding, Handshake, Hash, KeyFormat, Method, Part, Scheme, TimestampAt},
};

pub static SCHEMES: [&Scheme; 14] = [
    &STANDARD, &STRIPE, &GITHUB, &SHOPIFY, &SLACK, &TWILIO, &PADDLE, &META, &GITLAB, &SENDGRID, &SQUARE,
    &LINEAR, &ZOOM, &NONE,
];

pub(crate) static STANDARD: Scheme = Scheme {
    name: "standard",
    conventions: Conventions {
        // In the order of `id_headers`, so that the id which counts is the one that was signed.
        id: &["header:svix-id", "header:webhook-id"],
        kind: &["/type"],
        stream: &["/data/id"],
        ..NO_CONVENTIONS
    },
    key_format: KeyFormat::StandardWebhooks,
    signed: &[Part::Id, Part::Text("."), Part::Timestamp, Part::Text("."), Part::Body],
    signature_headers: &["svix-signature", "webhook-signature"],
    separator: Some(' '),
    prefix: "v1,",
    encoding: Encoding::Base64,
    timestamp: TimestampAt::Header(&["svix-timestamp", "webhook-timestamp"]),
    id_headers: &["svix-id", "webhook-id"],
    ..BODY_HMAC
};

static STRIPE: Scheme = Scheme {
    name: "stripe",
    conventions: Conventions {
        id: &["/id"],
        kind: &["/type"],
        stream: &["/data/object/id", "/related_object/id"],
        ..NO_CONVENTIONS
    },
    signed: &[Part::Timestamp, Part::Text("."), Part::Body],
    signature_headers: &["stripe-signature"],
    separator: Some(','),
    prefix: "v1=",
    timestamp: TimestampAt::Entry("t="),
    ..BODY_HMAC
};

static GITHUB: Scheme = Scheme {
    name: "github",
    conventions: Conventions {
        id: &["header:x-github-delivery"],
        kind: &["header:x-github-event"],
        kind_refinement: &["/action"],
        // Not the repository: one failing event would hold all of its others.
        stream: &["/pull_request/id", "/issue/id"],
        descriptive_headers: &["x-github-"],
        json_form_field: Some("payload"),
        ..NO_CONVENTIONS
    },
    signature_headers: &["x-hub-signature-256"],
    prefix: "sha256=",
    id_headers: &["x-github-delivery"],
    type_header: Some("x-github-event"),
    legacy_sha1: Some(("x-hub-signature", "sha1=")),
    ..BODY_HMAC
};

static SHOPIFY: Scheme = Scheme {
    name: "shopify",
    conventions: Conventions {
        id: &["header:x-shopify-webhook-id", "header:shopify-webhook-id"],
        kind: &["header:x-shopify-topic", "header:shopify-topic"],
        stream: &["/admin_graphql_api_id", "/id"],
        descriptive_headers: &["x-shopify-", "shopify-"],
        ..NO_CONVENTIONS
    },
    signature_headers: &["shopify-hmac-sha256", "x-shopify-hmac-sha256"],
    encoding: Encoding::Base64,
    id_headers: &["shopify-webhook-id", "x-shopify-webhook-id"],
    type_header: Some("x-shopify-topic"),
    ..BODY_HMAC
};

const V0_PARTS: &[Part] = &[Part::Text("v0:"), Part::Timestamp, Part::Text(":"), Part::Body];

static SLACK: Scheme = Scheme {
    name: "slack",
    conventions: Conventions {
        id: &["/event_id"],
        kind: &["/event/type", "/type"],
        stream: &["/event/channel"],
        json_form_field: Some("payload"),
        ..NO_CONVENTIONS
    },
    signed: V0_PARTS,
    signature_headers: &["x-slack-signature"],
    prefix: "v0=",
    timestamp: TimestampAt::Header(&["x-slack-request-timestamp"]),
    handshake: Some(Handshake::Slack),
    ..BODY_HMAC
};

static TWILIO: Scheme = Scheme {
    name: "twilio",
    conventions: Conventions {
        // Not the message's or call's own id, which each change of its status repeats.
        id: &["header:i-twilio-idempotency-token"],
        kind: &["form:MessageStatus", "form:SmsStatus", "form:CallStatus"],
        stream: &["form:MessageSid", "form:CallSid"],
        descriptive_headers: &["i-twilio-"],
        ..NO_CONVENTIONS
    },
    method: Method::Hmac(Hash::Sha1),
    signed: &[Part::Url, Part::Fields],
    signature_headers: &["x-twilio-signature"],
    encoding: Encoding::Base64,
    id_headers: &["i-twilio-idempotency-token"],
    ..BODY_HMAC
};

static PADDLE: Scheme = Scheme {
    name: "paddle",
    conventions: Conventions {
        id: &["/event_id"],
        kind: &["/event_type"],
        stream: &["/data/id"],
        ..NO_CONVENTIONS
    },
    signed: &[Part::Timestamp, Part::Text(":"), Part::Body],
    signature_headers: &["paddle-signature"],
    separator: Some(';'),
    prefix: "h1=",
    timestamp: TimestampAt::Entry("ts="),
    tolerance: Duration::from_secs(5),
    ..BODY_HMAC
};

static META: Scheme = Scheme {
    name: "meta",
    conventions: Conventions {
        id: &["body"],
        kind: &["/entry/0/changes/0/field", "/object"],
        stream: &[
            "/entry/0/changes/0/value/messages/0/from",
            "/entry/0/changes/0/value/statuses/0/recipient_id",
            "/entry/0/messaging/0/sender/id",
        ],
        ..NO_CONVENTIONS
    },
    signature_headers: &["x-hub-signature-256"],
    prefix: "sha256=",
    legacy_sha1: Some(("x-hub-signature", "sha1=")),
    handshake: Some(Handshake::Meta),
    ..BODY_HMAC
};

static GITLAB: Scheme = Scheme {
    name: "gitlab",
    conventions: Conventions {
        id: &["header:idempotency-key"],
        kind: &["header:x-gitlab-event", "/object_kind"],
        stream: &["/object_attributes/id"],
        descriptive_headers: &["x-gitlab-", "idempotency-key"],
        ..NO_CONVENTIONS
    },
    method: Method::Token,
    signed: &[],
    signature_headers: &["x-gitlab-token"],
    encoding: Encoding::Plain,
    id_headers: &["idempotency-key"],
    type_header: Some("x-gitlab-event"),
    ..BODY_HMAC
};

static SENDGRID: Scheme = Scheme {
    name: "sendgrid",
    conventions: Conventions {
        id: &["/sg_event_id"],
        kind: &["/event"],
        stream: &["/sg_message_id"],
        comes_in_batches: true,
        ..NO_CONVENTIONS
    },
    method: Method::EcdsaP256,
    signed: &[Part::Timestamp, Part::Body],
    signature_headers: &["x-twilio-email-event-webhook-signature"],
    encoding: Encoding::Base64,
    timestamp: TimestampAt::Header(&["x-twilio-email-event-webhook-timestamp"]),
    ..BODY_HMAC
};

static SQUARE: Scheme = Scheme {
    name: "square",
    conventions: Conventions {
        id: &["/event_id"],
        kind: &["/type"],
        stream: &["/data/id"],
        descriptive_headers: &["square-"],
        ..NO_CONVENTIONS
    },
    signed: &[Part::Url, Part::Body],
    signature_headers: &["x-square-hmacsha256-signature"],
    encoding: Encoding::Base64,
    ..BODY_HMAC
};

static LINEAR: Scheme = Scheme {
    name: "linear",
    conventions: Conventions {
        id: &["header:linear-delivery"],
        kind: &["/type"],
        kind_refinement: &["/action"],
        stream: &["/data/id"],
        descriptive_headers: &["linear-"],
        ..NO_CONVENTIONS
    },
    signature_headers: &["linear-signature"],
    timestamp: TimestampAt::Member { name: "webhookTimestamp", copied_to: "linear-timestamp" },
    id_headers: &["linear-delivery"],
    tolerance: Duration::from_secs(60),
    ..BODY_HMAC
};

static ZOOM: Scheme = Scheme {
    name: "zoom",
    conventions: Conventions {
        id: &["body"],
        kind: &["/event"],
        stream: &["/payload/object/uuid", "/payload/object/id"],
        ..NO_CONVENTIONS
    },
    signed: V0_PARTS,
    signature_headers: &["x-zm-signature"],
    prefix: "v0=",
    timestamp: TimestampAt::Header(&["x-zm-request-timestamp"]),
    handshake: Some(Handshake::Zoom),
    ..BODY_HMAC
};

static NONE: Scheme = Scheme {
    name: "none",
    conventions: GUESSED,
    method: Method::Unchecked,
    signed: &[],
    id_headers: &["webhook-id"],
    ..BODY_HMAC
};

/// For a sender that we know nothing of. Its `/id` may be an object's, which would merge that object's events.
pub(crate) const GUESSED: Conventions =
    Conventions { id: &["header:webhook-id", "header:idempotency-key"], kind: &["/type"], ..NO_CONVENTIONS };

const NO_CONVENTIONS: Conventions = Conventions {
    id: &[],
    kind: &[],
    kind_refinement: &[],
    stream: &[],
    descriptive_headers: &[],
    json_form_field: None,
    comes_in_batches: false,
};

/// HMAC-SHA256 of the body in hex, which most schemes start from.
pub(crate) const BODY_HMAC: Scheme = Scheme {
    name: "",
    conventions: NO_CONVENTIONS,
    key_format: KeyFormat::Text,
    method: Method::Hmac(Hash::Sha256),
    signed: &[Part::Body],
    signature_headers: &[],
    separator: None,
    prefix: "",
    encoding: Encoding::Hex,
    timestamp: TimestampAt::Nowhere,
    id_headers: &[],
    type_header: None,
    legacy_sha1: None,
    tolerance: DEFAULT_TOLERANCE,
    handshake: None,
};
