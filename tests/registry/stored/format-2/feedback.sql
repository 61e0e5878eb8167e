BEGIN TRANSACTION;
CREATE TABLE adclick_predictions (
	id TEXT NOT NULL, 
	predicted_at DOUBLE NOT NULL, 
	version TEXT NOT NULL, 
	contract TEXT NOT NULL, 
	features TEXT NOT NULL, 
	probability DOUBLE NOT NULL, 
	threshold DOUBLE NOT NULL, 
	clicked BOOLEAN, propensity DOUBLE, candidates INTEGER, 
	PRIMARY KEY (id)
);
INSERT INTO "adclick_predictions" VALUES('b',1700000000.0,'v1','b91249fd17486747','{"age":null,"device":"3","visits":2.0}',5.29093385372948810108e-01,0.5,0,NULL,NULL);
INSERT INTO "adclick_predictions" VALUES('c',1700000000.0,'v1','b91249fd17486747','{"age":25.0,"device":null,"visits":3.0}',3.59212328528921875925e-01,0.5,NULL,NULL,NULL);
INSERT INTO "adclick_predictions" VALUES('d',1700000000.0,'v1','b91249fd17486747','{"age":44.0,"device":"watch","visits":40.0}',8.63484378266656915634e-01,0.5,NULL,NULL,NULL);
INSERT INTO "adclick_predictions" VALUES('a',1700000000.0,'v1','b91249fd17486747','{"age":61.0,"device":"phone","visits":1.0}',1.75963680877174344363e-01,0.5,1,1.0,1);
CREATE TABLE adclick_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT adclick_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "adclick_schema_version" VALUES('0002');
CREATE INDEX adclick_live ON adclick_predictions (version, predicted_at, clicked, probability);
CREATE INDEX adclick_ranked ON adclick_predictions (contract, predicted_at, clicked, propensity, candidates) WHERE candidates > 1;
COMMIT;
