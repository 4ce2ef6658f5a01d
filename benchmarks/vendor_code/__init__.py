"""Our answers, run through the vendor's own code, which g++ compiles against stand-ins for CANN."""
