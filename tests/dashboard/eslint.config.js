// Run from the top of the repository: `make lint-dashboard`.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/vendor/"] },
  js.configs.recommended,
  {
    files: ["src/features/dashboard/page/*.js"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Names stay text.",
        })),
      ],
    },
  },
  { files: ["tests/dashboard/*.js"], languageOptions: { globals: globals.node } },
];
