// scripts/lint-javascript chooses the files.

import js from "@eslint/js";
import globals from "globals";

const MARKUP = "Build elements with h(), so that a user's text stays text.";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-eval": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: MARKUP })),
      ],
    },
  },
  { files: ["tests/*.js"], languageOptions: { globals: globals.node, sourceType: "commonjs" } },
];
