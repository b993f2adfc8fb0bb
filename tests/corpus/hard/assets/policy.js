window.policy = trustedTypes.createPolicy('app', {createScriptURL: address => address});
