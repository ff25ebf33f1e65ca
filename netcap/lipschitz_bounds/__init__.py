"""Upper and lower bounds on the Lipschitz constant. A package called `lipschitz` would hide the public function."""
