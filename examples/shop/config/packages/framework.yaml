framework:
    secret: '%env(APP_SECRET)%'
    http_method_override: false
