import js from "@eslint/js";
import globals from "globals";

const message = "Query text and labels stay text: build elements with `h`.";
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  { ignores: ["assets/vendor"] },
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message }))],
      "prefer-const": "error",
    },
  },
];
