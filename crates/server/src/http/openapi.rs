//! A route with its description, and the OpenAPI 3.1 document that these add up to.

use std::sync::Arc;

use axum::{
    Json,
    handler::Handler,
    routing::{MethodRouter, get, post},
};
use onceward_net::PROBLEM_TYPE;
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::routes;
use crate::app::App;

type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub(super) enum Access {
    Open,
    /// Any token or ticket gets to the handler, which checks its scope.
    Scoped,
    Admin,
}

pub(super) struct Route {
    pub path: &'static str,
    pub handler: MethodRouter<Arc<App>>,
    pub access: Access,
    method: &'static str,
    summary: &'static str,
    query: Option<Describe>,
    body: Option<Describe>,
    /// Absent for plain text.
    answer: Option<Describe>,
}

pub(super) fn schema<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<T>()
}

pub(super) fn any_json(_: &mut SchemaGenerator) -> Schema {
    Schema::default()
}

impl Route {
    pub fn get<T: 'static>(
        path: &'static str,
        handler: impl Handler<T, Arc<App>>,
        summary: &'static str,
    ) -> Self {
        Self::new("get", path, get(handler), summary)
    }

    pub fn post<T: 'static>(
        path: &'static str,
        handler: impl Handler<T, Arc<App>>,
        summary: &'static str,
    ) -> Self {
        Self::new("post", path, post(handler), summary)
    }

    fn new(
        method: &'static str,
        path: &'static str,
        handler: MethodRouter<Arc<App>>,
        summary: &'static str,
    ) -> Self {
        Self { path, handler, access: Access::Admin, method, summary, query: None, body: None, answer: None }
    }

    pub fn open(self) -> Self {
        Self { access: Access::Open, ..self }
    }

    pub fn scoped(self) -> Self {
        Self { access: Access::Scoped, ..self }
    }

    pub fn asks<Query: JsonSchema>(self) -> Self {
        Self { query: Some(Query::json_schema), ..self }
    }

    pub fn takes(self, body: Describe) -> Self {
        Self { body: Some(body), ..self }
    }

    pub fn gives<T: JsonSchema>(self) -> Self {
        Self { answer: Some(schema::<T>), ..self }
    }

    fn operation(&self, generator: &mut SchemaGenerator) -> Value {
        let in_path = self.path.split('/').filter_map(|part| part.strip_circumfix('{', '}'));
        let in_path = in_path.map(|name| json!({"name": name.trim_start_matches('*'), "in": "path", "required": true, "schema": {"type": "string"}}));
        let query = self.query.map(|query| query(generator).to_value()).unwrap_or_default();
        let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
            let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            json!({"name": name, "in": "query", "required": required, "schema": schema})
        });
        let answer = match self.answer {
            Some(answer) => json!({"application/json": {"schema": answer(generator)}}),
            None => json!({"text/plain": {"schema": {"type": "string"}}}),
        };
        let security = match (self.access, self.method) {
            (Access::Open, _) => json!([]),
            (Access::Scoped, "get") => json!([{"token": []}, {"ticket": []}]),
            _ => json!([{"token": []}]),
        };
        let mut operation = json!({
            "operationId": self.summary.to_lowercase().replace(' ', "_"),
            "summary": self.summary,
            "parameters": Value::from_iter(in_path.chain(in_query)),
            "security": security,
            "responses": {
                "200": {"description": "Done", "content": answer},
                "default": {"description": "A refusal", "content": {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}},
            },
        });
        if let Some(body) = self.body {
            operation["requestBody"] =
                json!({"required": true, "content": {"application/json": {"schema": body(generator)}}});
        }
        operation
    }
}

pub(super) async fn document() -> Json<Value> {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for route in routes::all() {
        paths[route.path.replace('*', "")][route.method] = route.operation(&mut generator);
    }
    let (mut schemas, text) = (generator.take_definitions(true), json!({"type": "string"}));
    let members =
        json!({"type": text, "title": text, "status": {"type": "integer"}, "code": text, "detail": text});
    schemas.insert(
        "Problem".into(),
        json!({"type": "object", "properties": members, "required": ["status", "code", "detail"]}),
    );
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Onceward", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {
            "token": {"type": "http", "scheme": "bearer"},
            "ticket": {"type": "apiKey", "in": "query", "name": "ticket"},
        }},
    }))
}
