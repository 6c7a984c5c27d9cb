// Checks that a document is valid OpenAPI, and that recorded answers fit its schemas: openapi.mjs FILE

import assert from "node:assert";
import { readFileSync } from "node:fs";
import { Validator } from "@seriousme/openapi-schema-validator";
import Ajv from "ajv/dist/2020.js";

const { document, answers } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const { valid, errors } = await new Validator().validate(document);
assert(valid, JSON.stringify(errors));

const ajv = new Ajv({ strict: false, validateFormats: false });
for (const { path, method, status, body } of answers) {
  const { responses } = document.paths[path][method];
  const [{ schema }] = Object.values((responses[status] ?? responses.default).content);
  const fits = ajv.validate({ allOf: [schema], components: document.components }, body);
  assert(fits, `${method} ${path}: ${ajv.errorsText()}`);
}
console.log(`${answers.length} answers fit`);
