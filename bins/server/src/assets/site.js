// The server renders every page. These modules sign in, load pages, keep one current, and post its forms to the API.
//
// - `session`, `sign_in`: the session key, and the form that gets one.
// - `navigation`: links, history and live updates. `patch`: applies an update. `graph`: the pipeline's drawing.
// - `forms`: posts forms. `activation`: ignores input on a control that the user cannot have read yet.
// - `labels`: the keyboard shortcuts of the labelling page.

import { installLabellingHandlers } from "./labels.js";
import { installActivationGuard } from "./site/activation.js";
import { installFormHandlers } from "./site/forms.js";
import { installGraphHandlers } from "./site/graph.js";
import { installNavigationHandlers } from "./site/navigation.js";
import { startSession } from "./site/sign_in.js";

installActivationGuard();
installFormHandlers();
installGraphHandlers();
installLabellingHandlers();
installNavigationHandlers();
await startSession();
